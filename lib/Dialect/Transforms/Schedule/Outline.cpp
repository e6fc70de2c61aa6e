// Moves computations into kernel functions, and shares equal ones.

#include "Schedule/EntryPass.h"

#include "Schedule/SharedLayers.h"
#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/Analysis/InPlace.h"
#include "diecast/Dialect/Analysis/KernelSymbols.h"
#include "diecast/Dialect/Analysis/Sizes.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "diecast/Dialect/IR/Dialect.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace diecast;

namespace diecast {
#define GEN_PASS_DEF_OUTLINEPASS
#include "diecast/Dialect/Transforms/Passes.h.inc"
} // namespace diecast

static bool isTensor(Value value) { return isa<TensorType>(value.getType()); }

/// Whether the runtime does `op` without generated code.
static bool isStep(Operation *op) {
  return isReshape(op) || isa<tensor::EmptyOp, func::ReturnOp>(op) ||
         (isa<DiecastDialect>(op->getDialect()) && !isa<RoundOp>(op));
}

static LogicalResult refuseShape(Operation *op) {
  return emitError(op->getLoc())
         << "a shape depends on this '" << op->getName()
         << "'; a shape can only add, subtract, multiply, divide, compare and "
            "select dimensions of the inputs, as signed 64-bit integers";
}

/// The sizes of a result, as they are known before `op` runs.
static FailureOr<SmallVector<OpFoldResult>> getSizes(OpBuilder &builder,
                                                     OpResult result) {
  Operation *op = result.getOwner();
  Value like;
  if (cast<ShapedType>(result.getType()).hasStaticShape())
    like = result;
  else if (auto writer = dyn_cast<DestinationStyleOpInterface>(op))
    like = writer.getTiedOpOperand(result)->get();
  else if (auto loop = dyn_cast<scf::ForOp>(op))
    like = loop.getTiedLoopInit(result)->get();
  // Asking a fill for its sizes would keep it alive, as a kernel of its own.
  if (auto fill = like && like != result ? like.getDefiningOp<linalg::FillOp>()
                                         : nullptr)
    like = fill.output();
  if (like)
    return tensor::getMixedSizes(builder, op->getLoc(), like);
  ReifiedRankedShapedTypeDims shapes;
  if (failed(reifyResultShapes(builder, op, shapes)))
    return emitError(op->getLoc())
           << "cannot tell the shape of this '" << op->getName()
           << "' before it runs; give its result a static type";
  return shapes[result.getResultNumber()];
}

namespace {

/// What a kernel holds, and what it needs from the entry function.
struct Closure {
  SetVector<Operation *> ops;
  SetVector<Value> tensors;
  SetVector<Value> sizes;
  SmallVector<Value> destinations;
};

class Outliner {
public:
  explicit Outliner(func::FuncOp entry)
      : entry(entry), symbols(entry->getParentOp()), layers(shareLayers(entry)),
        sizes(entry.front()) {}

  LogicalResult run() {
    // Backwards, so that an op that its users have absorbed is dead by the time
    // that it is reached.
    auto ops = llvm::to_vector(llvm::make_pointer_range(entry.front()));
    for (Operation *op : llvm::reverse(ops)) {
      if (isOpTriviallyDead(op))
        op->erase();
      else if (needsKernel(op) && failed(outline(op)))
        return failure();
    }
    nameKernels();
    simplifyDimsAndEraseDead(entry);
    return checkSizes();
  }

private:
  bool needsKernel(Operation *op) const {
    if (auto check = dyn_cast<cf::AssertOp>(op))
      return !sizes.isSize(check.getArg());
    return !isStep(op) && (llvm::any_of(op->getResults(), isTensor) ||
                           !isMemoryEffectFree(op));
  }

  /// Adds what `value` needs. Scalars are computed again in each kernel.
  void capture(Value value, Closure &closure) const {
    Operation *source = value.getDefiningOp();
    if (llvm::is_contained(closure.destinations, value) ||
        closure.ops.contains(source))
      return;
    // An empty tensor has no buffer: a kernel that writes to one makes its own.
    if (isTensor(value) && !isa_and_present<tensor::EmptyOp>(source))
      closure.tensors.insert(value);
    else if (value.getType().isIndex() && sizes.isSize(value) &&
             (!isa<arith::ConstantOp>(source) || layers.contains(value)))
      closure.sizes.insert(value);
    else
      include(source, closure);
  }

  void include(Operation *op, Closure &closure) const {
    op->walk([&](Operation *nested) {
      for (Value operand : nested->getOperands())
        if (operand.getParentBlock() == op->getBlock())
          capture(operand, closure);
    });
    closure.ops.insert(op);
  }

  /// Makes a linalg op write straight into `destination`: what it accumulates
  /// onto is put there first, by the op that is returned.
  static Operation *redirect(OpBuilder &builder, OpOperand &init,
                             Value destination) {
    auto op = cast<linalg::LinalgOp>(init.getOwner());
    Value start = init.get();
    init.set(destination);
    if (start == destination || isOverwritten(init))
      return nullptr;
    auto fill = start.getDefiningOp<linalg::FillOp>();
    Operation *first =
        fill ? linalg::FillOp::create(builder, op.getLoc(), fill.value(),
                                      destination)
             : linalg::CopyOp::create(builder, op.getLoc(), start, destination)
                   .getOperation();
    init.set(first->getResult(0));
    return first;
  }

  LogicalResult outline(Operation *op) {
    OpBuilder builder(op);
    SmallVector<Value> results =
        llvm::filter_to_vector(ValueRange(op->getResults()), isTensor);
    SmallVector<Value> destinations;
    if (Value term = accumulateInPlace(op))
      destinations.push_back(term);
    for (Value result : ArrayRef(results).drop_front(destinations.size())) {
      auto shape = getSizes(builder, cast<OpResult>(result));
      if (failed(shape))
        return failure();
      destinations.push_back(
          castTensor(builder,
                     tensor::EmptyOp::create(builder, op->getLoc(), *shape,
                                             getElementTypeOrSelf(result)),
                     result.getType()));
    }

    Closure closure{.destinations = destinations};
    SmallVector<Operation *> starts;
    if (auto linalgOp = dyn_cast<linalg::LinalgOp>(op))
      for (auto [init, destination] :
           llvm::zip(linalgOp.getDpsInitsMutable(), destinations))
        if (Operation *start = redirect(builder, init, destination))
          starts.push_back(start);
    for (Operation *start : starts)
      include(start, closure);
    include(op, closure);

    auto dispatch =
        DispatchOp::create(builder, op->getLoc(), TypeRange(results),
                           SymbolRefAttr::get(op->getContext(), "unnamed"),
                           closure.tensors.getArrayRef(), destinations,
                           closure.sizes.getArrayRef());
    kernels[dispatch] = createKernel(dispatch, closure, results);
    for (auto [result, replacement] : llvm::zip(results, dispatch.getResults()))
      result.replaceAllUsesWith(replacement);
    // Kernels that need its scalar results have their own copy by now.
    if (!op->use_empty())
      return refuseShape(op);
    op->erase();
    for (Operation *start : starts)
      start->erase();
    return success();
  }

  func::FuncOp createKernel(DispatchOp dispatch, const Closure &closure,
                            ValueRange results) {
    Location loc = dispatch.getLoc();
    OwningOpRef<func::FuncOp> kernel = func::FuncOp::create(
        loc, kernelPrefix,
        FunctionType::get(loc.getContext(), dispatch->getOperandTypes(),
                          dispatch.getResultTypes()));
    kernel->setPrivate();
    OpBuilder builder = OpBuilder::atBlockBegin(kernel->addEntryBlock());
    IRMapping values;
    values.map(dispatch->getOperands(), kernel->getArguments());
    for (Operation *op : closure.ops)
      builder.clone(*op, values)
          ->setDiscardableAttrs(builder.getDictionaryAttr({}));
    func::ReturnOp::create(builder, loc,
                           llvm::map_to_vector(results, [&](Value v) {
                             return values.lookup(v);
                           }));

    std::string text;
    llvm::raw_string_ostream stream(text);
    kernel->print(stream, OpPrintingFlags().useLocalScope().assumeVerified());
    OwningOpRef<func::FuncOp> &known = byText[text];
    if (!known)
      known = std::move(kernel);
    return *known;
  }

  /// Numbers the kernels in the order in which they first run.
  void nameKernels() {
    int64_t count = 0;
    for (DispatchOp dispatch : entry.getOps<DispatchOp>()) {
      func::FuncOp kernel = kernels.lookup(dispatch);
      // The input may have dispatches of its own.
      if (!kernel)
        continue;
      if (!kernel->getBlock()) {
        kernel.setName((kernelPrefix + Twine(count++)).str());
        symbols.insert(kernel);
      }
      dispatch.setKernelAttr(SymbolRefAttr::get(kernel));
    }
    for (auto &known : byText)
      known.second.release();
  }

  /// What remains must be steps, and arithmetic that the runtime can do.
  LogicalResult checkSizes() {
    SizeAnalysis remaining(entry.front());
    for (Operation &op : entry.front())
      if (!isStep(&op) && !isa<cf::AssertOp>(op) &&
          !remaining.isSize(op.getResult(0)))
        return refuseShape(&op);
    return success();
  }

  func::FuncOp entry;
  SymbolTable symbols;
  /// The constants that a kernel takes as arguments.
  DenseSet<Value> layers;
  SizeAnalysis sizes;
  llvm::StringMap<OwningOpRef<func::FuncOp>> byText;
  DenseMap<Operation *, func::FuncOp> kernels;
};

struct OutlinePass : EntryPass<diecast::impl::OutlinePassBase<OutlinePass>> {
  LogicalResult run(func::FuncOp entry) override {
    return Outliner(entry).run();
  }

  SmallVector<Count> count(ArrayRef<func::FuncOp> entries) const override {
    return {{"dispatches", countOps<DispatchOp>(entries),
             "Steps that run a generated kernel"}};
  }
};

} // namespace
