// Makes one step of attention's two products and the softmax between them.

#include "Schedule/EntryPass.h"

#include "Schedule/ArrangeAttention.h"
#include "diecast/Dialect/Analysis/AttentionDepths.h"
#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/Analysis/Contraction.h"
#include "diecast/Dialect/Analysis/Flatten.h"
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

/// The same, or the source of a reshape that adds or drops axes of size 1.
static std::optional<LabelledTensor> stepFurther(LabelledTensor labelled) {
  Operation *reshape = labelled.value.getDefiningOp();
  AffineMap map = getUnitReshapeMap(reshape);
  if (!map)
    return stepBack(labelled);
  std::string layout;
  for (AffineExpr axis : map.getResults()) {
    auto kept = dyn_cast<AffineDimExpr>(axis);
    layout += kept ? labelled.layout[kept.getPosition()] : '1';
  }
  return LabelledTensor{reshape->getOperand(0), layout, labelled.group};
}

using Step = std::optional<LabelledTensor> (*)(LabelledTensor);

/// The forms in which the step could read an operand, the earliest last. It can
/// do one rounding itself, to `compute`.
static SmallVector<LabelledTensor>
findForms(LabelledTensor first, const AttentionAxes &axes, Step step) {
  SmallVector<LabelledTensor> forms;
  bool isRounded = false;
  for (std::optional labelled = std::move(first); labelled;
       labelled = step(*labelled)) {
    if (axes.allows(labelled->layout))
      forms.push_back(*labelled);
    Operation *view = labelled->value.getDefiningOp();
    if (getViewSource(view) && isConversion(view) &&
        std::exchange(isRounded, true))
      break;
  }
  return forms;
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
  if (loops.size() != scores.size() + 1 || llvm::count(loops, depth) != 1)
    return std::nullopt;
  return loops;
}

/// Whether this form of an operand would have to be copied from an input, such
/// as a cache. That costs more than the step saves.
static bool transposesInput(const LabelledTensor &form) {
  Operation *root = getViewRoot(form.value).getDefiningOp();
  return form.value.getDefiningOp<linalg::TransposeOp>() &&
         (!root || isa<tensor::InsertSliceOp>(root));
}

namespace {

class AttentionFormer {
public:
  AttentionFormer(OpOperand &probabilities, const MaskedSoftmax &softmax,
                  bool anyDepth)
      : probabilities(probabilities), softmax(softmax), first(softmax.product),
        second(cast<linalg::LinalgOp>(probabilities.getOwner())),
        compute(getElementTypeOrSelf(probabilities.get())), anyDepth(anyDepth),
        builder(second) {}

  void run() {
    if (!isPlain(first) || !isPlain(second) || formAsItIs())
      return;
    arrangeAttention(probabilities, softmax,
                     [&](const AttentionOperands &operands) {
                       return create(operands, /*isArranged=*/true);
                     });
  }

private:
  bool isPlain(linalg::LinalgOp product) const {
    return startsFromZero(product) &&
           getElementTypeOrSelf(product->getOperand(0)) == compute &&
           getElementTypeOrSelf(product->getOperand(1)) == compute &&
           getElementTypeOrSelf(product->getResult(0)).isF32();
  }

  /// Whether all of the softmax has the axes [b, h, q, k], or the last of them.
  bool hasUsualAxes() const {
    const PartLayout &layout = softmax.probabilities;
    const std::optional<MaskedSoftmax::Mask> &mask = softmax.mask;
    return probabilities.getOperandNumber() == 0 && layout.size() >= 2 &&
           layout.size() <= 4 && softmax.scores == layout &&
           layout.back() == softmax.keys &&
           softmax.causal.value_or(layout.end()[-2]) == layout.end()[-2] &&
           (!mask || (mask->loops == layout && !mask->isFinite &&
                      isa<BlockArgument>(mask->element)));
  }

  /// Forms the step if it needs no op to reshape or transpose an operand.
  bool formAsItIs() {
    if (!hasUsualAxes())
      return false;
    StringRef scores = StringRef("bhqk").take_back(softmax.scores.size());
    auto before = nameProduct(first, 2, scores, 'd');
    auto after = nameProduct(second, 0, scores, 'e');
    if (!before || !after)
      return false;
    LabelledTensor sums{second->getResult(0),
                        label(second->getOpOperand(2), *after).layout};
    if (!attentionAxes[3].allows(sums.layout) ||
        sums.layout.size() != scores.size() ||
        StringRef(sums.layout).contains('1'))
      return false;
    LabelledTensor mask;
    if (softmax.mask) {
      auto element = cast<BlockArgument>(softmax.mask->element);
      mask =
          label(softmax.mask->op->getOpOperand(element.getArgNumber()), scores);
      if (!attentionAxes[4].allows(mask.layout))
        return false;
    }
    LabelledTensor result = findResult(sums, attentionAxes[3]);
    Location loc = second.getLoc();
    SmallVector<OpFoldResult> sizes;
    for (char axis : result.layout)
      sizes.push_back(tensor::getMixedSize(
          builder, loc, second.getDpsInits()[0], sums.layout.find(axis)));
    Value destination = tensor::EmptyOp::create(
        builder, loc, sizes, getElementTypeOrSelf(result.value));
    Value attention = create({label(first->getOpOperand(0), *before),
                              label(first->getOpOperand(1), *before),
                              label(second->getOpOperand(1), *after),
                              mask,
                              {destination, result.layout}},
                             /*isArranged=*/false);
    if (attention)
      result.value.replaceAllUsesWith(
          castTensor(builder, attention, result.value.getType()));
    return attention != nullptr;
  }

  /// The step, on the earliest forms of its operands; or null.
  Value create(const AttentionOperands &operands, bool isArranged) {
    Step step = isArranged ? stepFurther : stepBack;
    auto queries = findForms(operands.query, attentionAxes[0], step);
    auto keys = findForms(operands.key, attentionAxes[1], step);
    auto values = findForms(operands.value, attentionAxes[2], step);
    llvm::erase_if(queries,
                   [](const LabelledTensor &form) { return form.group != 1; });
    while (!keys.empty() && !values.empty() &&
           keys.back().group != values.back().group)
      (keys.back().group > values.back().group ? keys : values).pop_back();
    if (queries.empty() || keys.empty() || values.empty())
      return {};
    const LabelledTensor &query = queries.back(), &key = keys.back(),
                         &value = values.back(), &mask = operands.mask;
    Value destination = operands.destination.value;
    if ((isArranged && (transposesInput(key) || transposesInput(value))) ||
        (!anyDepth &&
         !findGpuDepths(query.value, key.value, value.value, destination)))
      return {};
    SmallVector<StringRef> layouts{query.layout, key.layout, value.layout,
                                   operands.destination.layout};
    if (mask.value)
      layouts.push_back(mask.layout);
    return AttentionOp::create(
        builder, second.getLoc(), destination.getType(), query.value, key.value,
        value.value, mask.value, destination, Value(), Value(),
        builder.getStrArrayAttr(layouts), APFloat(softmax.scale), compute,
        softmax.rounding, softmax.causal.has_value(), softmax.safe);
  }

  OpOperand &probabilities;
  const MaskedSoftmax &softmax;
  linalg::LinalgOp first, second;
  Type compute;
  bool anyDepth;
  OpBuilder builder;
};

struct FormAttentionPass
    : EntryPass<diecast::impl::FormAttentionPassBase<FormAttentionPass>> {
  using EntryPass::EntryPass;

  LogicalResult run(func::FuncOp entry) override {
    for (auto op : entry.getOps<linalg::LinalgOp>())
      if (isContraction(op))
        for (OpOperand *operand : op.getDpsInputOperands())
          if (std::optional<MaskedSoftmax> softmax = matchSoftmax(*operand)) {
            AttentionFormer(*operand, *softmax, anyDepth).run();
            break;
          }
    simplifyDimsAndEraseDead(entry);
    return success();
  }

  SmallVector<Count> count(ArrayRef<func::FuncOp> entries) const override {
    return {{"attentions", countOps<AttentionOp>(entries),
             "Attentions that are one step"}};
  }
};

} // namespace
