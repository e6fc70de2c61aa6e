// Makes one step of the fused GEMMs that share an input, and their epilogue.

#include "diecast/Dialect/Transforms/Passes.h"

#include "Dialect/Transforms/Builders.h"
#include "Dialect/Transforms/Program.h"
#include "Dialect/Transforms/Schedule/Flatten.h"
#include "Dialect/Transforms/Schedule/Nests.h"
#include "Dialect/Transforms/Views.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <map>

using namespace mlir;
using namespace diecast;

namespace diecast {
#define GEN_PASS_DEF_MERGEGEMMSPASS
#include "diecast/Dialect/Transforms/Passes.h.inc"
} // namespace diecast

/// Enough for q, k and v. A fourth product of their input is a parallel block's
/// MLP, which gains more from an epilogue of its own.
constexpr size_t mostProducts = 3;

/// Adds to `ops` what must move ahead of `point` for `values` to be there. Only
/// sizes, views and casts of parameters may.
static bool findMoves(ValueRange values, Operation *point,
                      SetVector<Operation *> &ops) {
  return llvm::all_of(values, [&](Value value) {
    Operation *op = value.getDefiningOp();
    if (!op || op->isBeforeInBlock(point) || ops.contains(op))
      return true;
    if (!(isa<CastOp, tensor::EmptyOp, tensor::DimOp>(op) || isReshape(op) ||
          isa<arith::ArithDialect>(op->getDialect())) ||
        !findMoves(op->getOperands(), point, ops))
      return false;
    ops.insert(op);
    return true;
  });
}

/// Fails, and moves nothing, unless all of `values` can be had at `point`.
static bool makeAvailable(ValueRange values, Operation *point) {
  SetVector<Operation *> ops;
  if (!findMoves(values, point, ops))
    return false;
  for (Operation *op : ops)
    op->moveBefore(point);
  return true;
}

/// Adds the ops that read `value`, as it is or reshaped.
static void findReaders(Value value, SetVector<Operation *> &readers) {
  for (Operation *user : value.getUsers())
    if (isReshape(user))
      findReaders(user->getResult(0), readers);
    else
      readers.insert(user);
}

/// The kernel's one op, if it computes each element of a float tensor from the
/// same element of others, and from nothing else.
static linalg::GenericOp getElementwiseOp(func::FuncOp kernel) {
  if (!kernel || !kernel.getBody().hasOneBlock())
    return {};
  Operation *end = kernel.front().getTerminator();
  auto op = dyn_cast_if_present<linalg::GenericOp>(end->getPrevNode());
  if (!op || op->getNumResults() != 1 || !keepsOrder(op) ||
      !llvm::equal(op->getResults(), end->getOperands()) ||
      !op.getRegionOutputArgs()[0].use_empty() ||
      !llvm::all_of(kernel.getArguments(), [&](Value argument) {
        return hasPlainFloats(argument.getType()) &&
               llvm::is_contained(op->getOperands(), argument);
      }))
    return {};
  for (Operation &other : kernel.front().without_terminator())
    if (&other != op && !(isa<arith::ConstantOp>(other) &&
                          other.getResult(0).getType().isIntOrIndexOrFloat()))
      return {};
  for (Operation &step : op.getBody()->without_terminator())
    if (!isa<arith::ArithDialect, math::MathDialect>(step.getDialect()) &&
        !isa<RoundOp>(step))
      return {};
  return op;
}

/// `op` as a kernel on flat tensors, whose input `positions[i]` stands for the
/// original kernel's input i.
static func::FuncOp createEpilogue(linalg::GenericOp op, FunctionType type,
                                   ArrayRef<size_t> positions) {
  auto original = op->getParentOfType<func::FuncOp>();
  StringRef number = original.getName();
  number.consume_front("kernel");
  auto kernel =
      func::FuncOp::create(op.getLoc(), ("epilogue" + number).str(), type);
  kernel.setPrivate();
  OpBuilder builder = OpBuilder::atBlockBegin(kernel.addEntryBlock());
  IRMapping values;
  for (auto constant : original.getOps<arith::ConstantOp>())
    builder.clone(*constant, values);
  auto flat = createElementwise(
      builder, op.getLoc(), kernel.getArguments().drop_back(),
      kernel.getArguments().back(), [&](OpBuilder &body, ValueRange elements) {
        for (auto [input, element] :
             llvm::zip(op.getDpsInputs(), op.getRegionInputArgs()))
          values.map(
              element,
              elements[positions[cast<BlockArgument>(input).getArgNumber()]]);
        for (Operation &step : op.getBody()->without_terminator())
          body.clone(step, values);
        return values.lookup(op.getBody()->back().getOperand(0));
      });
  func::ReturnOp::create(builder, op.getLoc(), flat.getResults());
  return kernel;
}

namespace {

class Merger {
public:
  explicit Merger(func::FuncOp entry)
      : entry(entry), symbols(entry->getParentOp()) {}

  void run() {
    for (FusedGemmOp first : llvm::to_vector(entry.getOps<FusedGemmOp>())) {
      if (first->getParentOp() != entry)
        continue;
      SmallVector<FusedGemmOp> products = findSiblings(first);
      if (!mergeWithEpilogue(products) && products.size() > 1)
        merge(products);
    }
    simplifyDimsAndEraseDead(entry);
    eraseUnusedKernels(entry, replaced);
  }

private:
  /// `first`, and the later products that can run with it. Their operands are
  /// moved ahead of it.
  static SmallVector<FusedGemmOp> findSiblings(FusedGemmOp first) {
    SmallVector<FusedGemmOp> later, products{first};
    for (Operation *user : first.getInput().getUsers())
      if (auto other = dyn_cast<FusedGemmOp>(user);
          other && other->getBlock() == first->getBlock() &&
          first->isBeforeInBlock(other) && !llvm::is_contained(later, other) &&
          MergedGemmOp::canMerge(first, other))
        later.push_back(other);
    llvm::sort(later, [](Operation *a, Operation *b) {
      return a->isBeforeInBlock(b);
    });
    for (FusedGemmOp other : later)
      if (products.size() < mostProducts &&
          makeAvailable(other->getOperands(), first))
        products.push_back(other);
    return products;
  }

  /// Leaves `builder` at the end of the op's block.
  static MergedGemmOp open(OpBuilder &builder, ArrayRef<FusedGemmOp> products,
                           TypeRange types) {
    auto merged = MergedGemmOp::create(builder, products[0]->getLoc(), types);
    Block *body = builder.createBlock(&merged.getRegion());
    for (FusedGemmOp product : products)
      product->moveBefore(body, body->end());
    return merged;
  }

  static void merge(ArrayRef<FusedGemmOp> products) {
    SmallVector<Value> results = llvm::to_vector_of<Value>(llvm::map_range(
        products, [](FusedGemmOp op) { return op.getResult(); }));
    OpBuilder builder(products[0]);
    MergedGemmOp merged =
        open(builder, products, TypeRange(ValueRange(results)));
    for (auto [inner, outer] : llvm::zip(results, merged.getResults()))
      inner.replaceAllUsesWith(outer);
    YieldOp::create(builder, merged.getLoc(), results);
  }

  bool mergeWithEpilogue(ArrayRef<FusedGemmOp> products) {
    FusedGemmOp first = products[0];
    SetVector<Operation *> readers;
    SetVector<Value> inputs;
    for (FusedGemmOp product : products) {
      findReaders(product, readers);
      inputs.insert(product);
      if (product.getType() != first.getType() || product->use_empty())
        return false;
    }
    auto dispatch =
        readers.size() == 1 ? dyn_cast<DispatchOp>(readers[0]) : nullptr;
    if (!dispatch || dispatch->getBlock() != first->getBlock())
      return false;
    auto kernel = symbols.lookup<func::FuncOp>(dispatch.getKernel());
    linalg::GenericOp op = getElementwiseOp(kernel);
    if (!op || kernel.getArgumentTypes() != dispatch->getOperandTypes() ||
        llvm::is_contained(op.getDpsInputs(), kernel.getArguments().back()))
      return false;
    std::vector<size_t> positions;
    for (Value input : dispatch.getInputs()) {
      Value source = skipReshapes(input);
      inputs.insert(source);
      positions.push_back(llvm::find(inputs, source) - inputs.begin());
    }
    ArrayRef<Value> others = inputs.getArrayRef().drop_front(products.size());
    if (llvm::any_of(others,
                     [](Value other) {
                       return cast<ShapedType>(other.getType()).getRank() == 0;
                     }) ||
        !makeAvailable(others, first))
      return false;

    OpBuilder builder(first);
    Value destination = createFlatDestination(builder, first, dispatch);
    MergedGemmOp merged = open(builder, products, destination.getType());
    SmallVector<Value> operands = llvm::map_to_vector(
        inputs, [&](Value input) { return flatten(builder, input); });
    func::FuncOp &epilogue = epilogues[{kernel, positions}];
    if (!epilogue) {
      SmallVector<Type> types(ValueRange(operands).getTypes());
      types.push_back(destination.getType());
      epilogue = createEpilogue(
          op, builder.getFunctionType(types, destination.getType()), positions);
      symbols.insert(epilogue);
      replaced.push_back(kernel);
    }
    auto flat = DispatchOp::create(builder, dispatch.getLoc(),
                                   destination.getType(), epilogue.getName(),
                                   operands, destination, ValueRange());
    YieldOp::create(builder, merged.getLoc(), flat.getResults());

    builder.setInsertionPoint(dispatch);
    dispatch.getResult(0).replaceAllUsesWith(
        unflatten(builder, merged.getResult(0), dispatch.getInits()[0]));
    dispatch.erase();
    return true;
  }

  static Value createFlatDestination(OpBuilder &builder, FusedGemmOp product,
                                     DispatchOp dispatch) {
    Location loc = product.getLoc();
    Value count = arith::ConstantIndexOp::create(builder, loc, 1);
    for (int64_t axis : llvm::seq(product.getType().getRank()))
      count = builder.createOrFold<arith::MulIOp>(
          loc,
          builder.createOrFold<tensor::DimOp>(loc, product.getInit(), axis),
          count);
    return tensor::EmptyOp::create(builder, loc, ArrayRef(ShapedType::kDynamic),
                                   getElementTypeOrSelf(dispatch.getResult(0)),
                                   count);
  }

  func::FuncOp entry;
  SymbolTable symbols;
  /// By the original kernel, and where each of its inputs went.
  std::map<std::pair<Operation *, std::vector<size_t>>, func::FuncOp> epilogues;
  SmallVector<func::FuncOp> replaced;
};

struct MergeGemmsPass : diecast::impl::MergeGemmsPassBase<MergeGemmsPass> {
  void runOnOperation() override {
    auto entry =
        requireStage(getOperation(), getArgument(), {"diecast-schedule"});
    if (failed(entry))
      return signalPassFailure();
    Merger(*entry).run();
  }
};

} // namespace
