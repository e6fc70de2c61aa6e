// Makes one step of attention's two products and the softmax between them.

#include "Schedule/EntryPass.h"

#include "Schedule/LabelledTensor.h"
#include "diecast/Dialect/Analysis/AttentionDepths.h"
#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/Analysis/Contraction.h"
#include "diecast/Dialect/Analysis/Softmax.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "diecast/Dialect/IR/Dialect.h"
#include "diecast/Numerics/AttentionLayout.h"

using namespace mlir;
using namespace diecast;

namespace diecast {
#define GEN_PASS_DEF_FORMATTENTIONPASS
#include "diecast/Dialect/Transforms/Passes.h.inc"
} // namespace diecast

/// The letter of the inner axis of a reshape that merges two axes into heads.
/// No layout allows it, so the search goes on until a broadcast removes it.
constexpr char repeated = 'r';
constexpr char unknown = '?';

/// Gives the loops in `map` the letters of the axes that they index.
static void nameLoops(std::string &loops, AffineMap map, StringRef layout) {
  for (auto [axis, letter] : llvm::zip(map.getResults(), layout))
    if (auto loop = dyn_cast<AffineDimExpr>(axis))
      loops[loop.getPosition()] = letter;
}

static LabelledTensor label(OpOperand &operand, StringRef loops) {
  auto op = cast<linalg::LinalgOp>(operand.getOwner());
  LabelledTensor labelled{operand.get(), ""};
  AffineMap map = op.getMatchingIndexingMap(&operand);
  for (auto [axis, size] : llvm::zip(map.getResults(), op.getShape(&operand)))
    if (auto loop = dyn_cast<AffineDimExpr>(axis))
      labelled.layout += loops[loop.getPosition()];
    else
      labelled.layout += axis == 0 && size == 1 ? '1' : unknown;
  return labelled;
}

/// The source of a transpose, a broadcast, a rounding, or a merging of heads.
static std::optional<LabelledTensor> stepBack(LabelledTensor labelled) {
  Operation *view = labelled.value.getDefiningOp();
  if (!getViewSource(view))
    return std::nullopt;
  labelled.value = view->getOperand(0);
  if (auto copy = dyn_cast<linalg::LinalgOp>(view)) {
    std::string loops(copy.getNumLoops(), unknown);
    nameLoops(loops, copy.getIndexingMapsArray()[1], labelled.layout);
    labelled.layout = label(view->getOpOperand(0), loops).layout;
    return labelled;
  }
  if (isa<RoundOp, tensor::CastOp>(view))
    return labelled;
  auto merge = dyn_cast<tensor::CollapseShapeOp>(view);
  size_t head = labelled.layout.find('h');
  if (!merge || head == std::string::npos ||
      merge.getSrcType().getRank() != std::ssize(labelled.layout) + 1 ||
      merge.getReassociationIndices()[head].size() != 2 ||
      merge.getSrcType().isDynamicDim(head + 1))
    return std::nullopt;
  labelled.group *= merge.getSrcType().getDimSize(head + 1);
  labelled.layout.insert(head + 1, 1, repeated);
  return labelled;
}

/// The forms in which the step could read an operand, the earliest last. It can
/// do one rounding itself, to `compute`.
static SmallVector<LabelledTensor> findForms(LabelledTensor first,
                                             const AttentionAxes &axes) {
  SmallVector<LabelledTensor> forms;
  bool isRounded = false;
  for (std::optional labelled = std::move(first); labelled;
       labelled = stepBack(*labelled)) {
    if (axes.allows(labelled->layout))
      forms.push_back(*labelled);
    Operation *view = labelled->value.getDefiningOp();
    if (getViewSource(view) && isConversion(view) &&
        std::exchange(isRounded, true))
      break;
  }
  return forms;
}

static Operation *getOnlyView(Value value) {
  auto users = llvm::filter_to_vector(value.getUsers(), [](Operation *user) {
    return !isa<tensor::DimOp>(user);
  });
  OpOperand *source = users.size() == 1 ? getViewSource(users[0]) : nullptr;
  return source && source->get() == value ? users[0] : nullptr;
}

/// Follows the sums through the transposes and the one rounding that the step
/// can do itself.
static LabelledTensor findResult(LabelledTensor labelled,
                                 const AttentionAxes &axes) {
  bool isRounded = false;
  while (Operation *view = getOnlyView(labelled.value)) {
    LabelledTensor next{view->getResult(0), labelled.layout};
    if (auto copy = dyn_cast<linalg::LinalgOp>(view)) {
      std::string loops(copy.getNumLoops(), unknown);
      nameLoops(loops, copy.getIndexingMapsArray()[0], labelled.layout);
      next.layout = label(view->getOpOperand(1), loops).layout;
    } else if (!isa<RoundOp>(view)) {
      break;
    }
    if (!axes.allows(next.layout) ||
        next.layout.size() != labelled.layout.size() ||
        (isConversion(view) && std::exchange(isRounded, true)))
      break;
    labelled = next;
  }
  return labelled;
}

/// Letters for the loops of a product in which operand `known` has the scores'
/// layout. The one loop that it lacks is `depth`.
static std::optional<std::string>
nameProduct(linalg::LinalgOp op, unsigned known, StringRef scores, char depth) {
  std::string loops(op.getNumLoops(), depth);
  nameLoops(loops, op.getIndexingMapsArray()[known], scores);
  if (loops.size() != scores.size() + 1 || llvm::count(loops, depth) != 1 ||
      !startsFromZero(op) ||
      getElementTypeOrSelf(op->getOperand(0)) !=
          getElementTypeOrSelf(op->getOperand(1)))
    return std::nullopt;
  return loops;
}

static void formAttention(linalg::LinalgOp second, bool anyDepth) {
  Value probabilities = second->getOperand(0);
  int64_t rank = cast<ShapedType>(probabilities.getType()).getRank();
  std::optional<MaskedSoftmax> softmax = matchSoftmax(probabilities);
  if (!softmax || rank < 2 || rank > 4)
    return;
  linalg::LinalgOp first = softmax->product;
  StringRef scores = StringRef("bhqk").take_back(rank);
  auto before = nameProduct(first, 2, scores, 'd');
  auto after = nameProduct(second, 0, scores, 'e');
  Type compute = getElementTypeOrSelf(probabilities);
  if (!before || !after ||
      compute != getElementTypeOrSelf(first->getOperand(0)) ||
      !getElementTypeOrSelf(second->getResult(0)).isF32())
    return;

  auto queries =
      findForms(label(first->getOpOperand(0), *before), attentionAxes[0]);
  auto keys =
      findForms(label(first->getOpOperand(1), *before), attentionAxes[1]);
  auto values =
      findForms(label(second->getOpOperand(1), *after), attentionAxes[2]);
  llvm::erase_if(queries,
                 [](const LabelledTensor &form) { return form.group != 1; });
  while (!keys.empty() && !values.empty() &&
         keys.back().group != values.back().group)
    (keys.back().group > values.back().group ? keys : values).pop_back();
  LabelledTensor sums{second->getResult(0),
                      label(second->getOpOperand(2), *after).layout};
  if (queries.empty() || keys.empty() || values.empty() ||
      !attentionAxes[3].allows(sums.layout) ||
      std::ssize(sums.layout) != rank || StringRef(sums.layout).contains('1'))
    return;
  LabelledTensor result = findResult(sums, attentionAxes[3]);
  SmallVector<StringRef> layouts{queries.back().layout, keys.back().layout,
                                 values.back().layout, result.layout};
  LabelledTensor mask =
      softmax->mask ? label(*softmax->mask, scores) : LabelledTensor();
  if (mask.value && !attentionAxes[4].allows(layouts.emplace_back(mask.layout)))
    return;
  if (!anyDepth && !findGpuDepths(queries.back().value, keys.back().value,
                                  values.back().value, second.getDpsInits()[0]))
    return;

  OpBuilder builder(second);
  Location loc = second.getLoc();
  SmallVector<OpFoldResult> sizes;
  for (char axis : result.layout)
    sizes.push_back(tensor::getMixedSize(builder, loc, second.getDpsInits()[0],
                                         sums.layout.find(axis)));
  Value destination = tensor::EmptyOp::create(
      builder, loc, sizes, getElementTypeOrSelf(result.value));
  Value attention = AttentionOp::create(
      builder, loc, destination.getType(), queries.back().value,
      keys.back().value, values.back().value, mask.value, destination, Value(),
      Value(), builder.getStrArrayAttr(layouts), APFloat(softmax->scale),
      compute, softmax->rounding, softmax->causal, softmax->safe);
  result.value.replaceAllUsesWith(
      castTensor(builder, attention, result.value.getType()));
}

namespace {

struct FormAttentionPass
    : EntryPass<diecast::impl::FormAttentionPassBase<FormAttentionPass>> {
  using EntryPass::EntryPass;

  LogicalResult run(func::FuncOp entry) override {
    for (auto op : entry.getOps<linalg::LinalgOp>())
      if (isContraction(op))
        formAttention(op, anyDepth);
    simplifyDimsAndEraseDead(entry);
    return success();
  }
};

} // namespace
