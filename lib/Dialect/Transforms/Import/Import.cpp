// Finds a model's parameters and classifies their uses.

#include "diecast/Dialect/Transforms/Passes.h"

#include "Import/InputCheck.h"
#include "Import/Normalize.h"
#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/Analysis/Contraction.h"
#include "diecast/Dialect/Analysis/Gradients.h"
#include "diecast/Dialect/Analysis/Program.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace diecast;

namespace diecast {
#define GEN_PASS_DEF_IMPORTPASS
#include "diecast/Dialect/Transforms/Passes.h.inc"
} // namespace diecast

/// The operands that consume `value`, directly or through views.
static void findConsumers(Value value, SmallVector<OpOperand *> &consumers) {
  for (OpOperand &use : value.getUses()) {
    if (feedsView(use))
      findConsumers(use.getOwner()->getResult(0), consumers);
    else
      consumers.push_back(&use);
  }
}

/// Whether `op` reads a row that the data choose, as an embedding does.
static bool looksUpRows(Operation *op) {
  auto extract = dyn_cast<tensor::ExtractOp>(op);
  return extract && extract.getIndices().size() >= 2 &&
         extract->getParentOfType<linalg::LinalgOp>() &&
         !getConstantIntValue(extract.getIndices().front()) &&
         !extract.getIndices().front().getDefiningOp<linalg::IndexOp>() &&
         extract.getIndices().back().getDefiningOp<linalg::IndexOp>();
}

/// The axes of a parameter that a contraction does not sum over.
static std::optional<SmallVector<int64_t>> findChannels(OpOperand &weight) {
  std::optional<StridedView> view = getLoopView(weight);
  if (!view)
    return std::nullopt;
  SmallVector<unsigned> sums;
  cast<linalg::LinalgOp>(weight.getOwner()).getReductionDims(sums);
  SmallVector<int64_t> channels;
  StridedView whole = *getStridedView(getViewRoot(weight.get()));
  for (auto [index, axis] : llvm::enumerate(whole.axes))
    if (llvm::none_of(sums, [&](unsigned loop) {
          StridedView::Axis sum = view->axes[loop];
          return sum.stride < axis.stride * axis.size &&
                 axis.stride < sum.stride * sum.size;
        }))
      channels.push_back(index);
  return channels;
}

/// The axis of a parameter whose rows a lookup reads.
static std::optional<SmallVector<int64_t>> findRowAxis(Value table) {
  std::optional<StridedView> view = getStridedView(table);
  if (!view || view->axes.front().stride == 0)
    return std::nullopt;
  StridedView whole = *getStridedView(getViewRoot(table));
  for (auto [index, axis] : llvm::enumerate(whole.axes))
    if (axis.stride == view->axes.front().stride)
      return SmallVector<int64_t>{static_cast<int64_t>(index)};
  return std::nullopt;
}

namespace {

struct Use {
  OpOperand *consumer = nullptr;
  BlockArgument argument;
  Kind kind = Kind::Other;
  Type compute;
  Type output;
  /// For a bias, the operand that its weight feeds.
  OpOperand *weight = nullptr;
};

class Importer {
public:
  explicit Importer(func::FuncOp entry) : entry(entry), phases(entry) {}

  void run() {
    entry.walk([&](Operation *op) { order.try_emplace(op, order.size()); });
    for (BlockArgument argument : entry.getArguments())
      if (getParameterName(entry, argument.getArgNumber()))
        findUses(argument);
    for (Use &use : llvm::make_second_range(uses))
      if (use.kind == Kind::Weight)
        classifyTail(use);
    describeParameters();
    markUses();
  }

private:
  bool comesFirst(OpOperand *a, OpOperand *b) const {
    return std::pair(order.at(a->getOwner()), a->getOperandNumber()) <
           std::pair(order.at(b->getOwner()), b->getOperandNumber());
  }

  void findUses(BlockArgument argument) {
    SmallVector<OpOperand *> consumers;
    findConsumers(argument, consumers);
    llvm::sort(consumers,
               [&](OpOperand *a, OpOperand *b) { return comesFirst(a, b); });
    Type type = getElementTypeOrSelf(argument);
    for (OpOperand *consumer : consumers) {
      Use use{consumer, argument, Kind::Other, type, type};
      Operation *op = consumer->getOwner();
      if (entry.getArgAttr(argument.getArgNumber(), annotation::buffer))
        use.kind = Kind::Buffer;
      else if (isContraction(op) && consumer->getOperandNumber() < 2)
        use.kind = Kind::Weight;
      else if (looksUpRows(op))
        use.kind = Kind::Embedding;
      uses[consumer] = use;
    }
  }

  /// Finds the dtypes that the graph gives a weight contraction, and its bias.
  void classifyTail(Use &weight) {
    auto op = cast<linalg::LinalgOp>(weight.consumer->getOwner());
    Tail tail = findTail(op, viewsParameter);
    Type lhs = getElementTypeOrSelf(op->getOperand(0));
    Type rhs = getElementTypeOrSelf(op->getOperand(1));
    weight.compute = lhs == rhs ? lhs : Float32Type::get(op.getContext());
    weight.output = getElementTypeOrSelf(tail.result);
    if (tail.bias) {
      Use &bias = uses.find(tail.bias)->second;
      bias.kind = Kind::Bias;
      bias.weight = weight.consumer;
    }
  }

  void describeParameters() {
    for (Use &use : llvm::make_second_range(uses))
      if (use.kind == Kind::Weight && !channels.contains(use.argument))
        if (auto axes = findChannels(*use.consumer))
          channels[use.argument] = *axes;
    for (Use &use : llvm::make_second_range(uses))
      if (use.kind == Kind::Embedding && !channels.contains(use.argument))
        if (auto axes = findRowAxis(use.consumer->get()))
          channels[use.argument] = *axes;

    OpBuilder builder(entry);
    SymbolTable symbols(entry->getParentOp());
    for (BlockArgument argument : entry.getArguments()) {
      StringAttr name = getParameterName(entry, argument.getArgNumber());
      if (!name)
        continue;
      // Without a use to tell, channels are rows; a vector is one.
      int64_t rank = cast<ShapedType>(argument.getType()).getRank();
      SmallVector<int64_t> rows(rank >= 2, 0);
      channels.try_emplace(argument, rows);
      unsigned index = argument.getArgNumber();
      StringAttr symbol = ParamOp::chooseSymbol(name, symbols);
      entry.setArgAttr(index,
                       entry.getArgAttr(index, annotation::param)
                           ? annotation::param
                           : annotation::buffer,
                       FlatSymbolRefAttr::get(symbol));
      ParamOp::create(builder, argument.getLoc(), symbol.getValue(),
                      cast<RankedTensorType>(argument.getType()),
                      channels.at(argument), FormatAttr(), FormatAttr(),
                      FormatAttr(), FormatAttr());
    }
  }

  /// Numbers the uses in the order in which they run, and gives each its own
  /// views.
  void markUses() {
    SmallVector<Use> sorted(llvm::make_second_range(uses));
    llvm::sort(sorted, [&](const Use &a, const Use &b) {
      return comesFirst(a.consumer, b.consumer);
    });
    DenseMap<OpOperand *, int64_t> ids;
    for (auto [id, use] : llvm::enumerate(sorted))
      ids[use.consumer] = id;

    for (Use &use : sorted) {
      Operation *consumer = use.consumer->getOwner();
      Operation *step = getTopLevelOp(consumer);
      OpBuilder builder(step);
      auto marker = UseOp::create(
          builder, consumer->getLoc(), use.argument.getType(), use.argument,
          ids[use.consumer], use.kind, use.compute, use.output,
          use.weight ? builder.getI64IntegerAttr(ids[use.weight]) : nullptr,
          /*module=*/nullptr, /*unit=*/nullptr);
      if (use.kind == Kind::Weight && phases.isBackward(consumer))
        if (auto axes = findChannels(*use.consumer);
            axes && *axes != channels.at(use.argument))
          marker->setAttr(annotation::channels,
                          builder.getDenseI64ArrayAttr(*axes));
      Value value = marker;
      for (Operation *view : getViewChain(use.consumer->get())) {
        // A view in a region may need sizes that exist only there.
        if (view->getBlock() != step->getBlock())
          builder.setInsertionPointAfter(view);
        Operation *copy = builder.clone(*view);
        copy->setOperand(0, value);
        value = copy->getResult(0);
      }
      use.consumer->set(value);
    }
  }

  func::FuncOp entry;
  Phases phases;
  DenseMap<Operation *, size_t> order;
  DenseMap<Value, SmallVector<int64_t>> channels;
  llvm::MapVector<OpOperand *, Use> uses;
};

struct ImportPass : diecast::impl::ImportPassBase<ImportPass> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<func::FuncOp> function = openEntry(getOperation(), entry);
    if (failed(function))
      return signalPassFailure();
    (*function)->setAttr(annotation::stage,
                         StringAttr::get(&getContext(), getArgument()));
    normalize(*function);
    Importer(*function).run();
    simplifyDimsAndEraseDead(*function);
    warnOfLostScopes(*function);
  }

  void warnOfLostScopes(func::FuncOp function) {
    if (!getOperation()->hasAttr(annotation::modules))
      return;
    SmallVector<Operation *> lost;
    function.walk([&](Operation *op) {
      if (isContraction(op) && !getInherited(op, annotation::scope))
        lost.push_back(op);
    });
    if (!lost.empty())
      addWarning(
          getOperation(), "missing-scope",
          llvm::formatv("{0} contraction(s) have no diecast.scope, the "
                        "first at {1}; upstream rewrites drop it, so run "
                        "Diecast before them",
                        lost.size(), describePlace(lost[0]->getLoc()))
              .str());
  }
};

} // namespace
