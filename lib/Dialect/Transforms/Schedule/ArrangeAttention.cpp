// Reshapes and transposes attention's operands to the axes that its step has.

#include "Schedule/ArrangeAttention.h"

#include "Schedule/HiddenRows.h"
#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/Analysis/ElementSlice.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "llvm/ADT/StringExtras.h"

#include <map>

using namespace mlir;
using namespace diecast;

Operation *diecast::getOnlyView(Value value) {
  auto users = llvm::filter_to_vector(value.getUsers(), [](Operation *user) {
    return !isa<tensor::DimOp>(user);
  });
  OpOperand *source = users.size() == 1 ? getViewSource(users[0]) : nullptr;
  return source && source->get() == value ? users[0] : nullptr;
}

namespace {

struct Tensor {
  Value value;
  PartLayout layout;

  std::string getParts() const { return llvm::join(layout, ""); }
  bool has(char part) const { return StringRef(getParts()).contains(part); }
  bool hasAny(StringRef parts) const {
    return llvm::any_of(parts, [&](char part) { return has(part); });
  }
};

/// The parts that make up the axis of each letter of `diecast.attention`.
using Axes = std::map<char, std::string>;

class Arranger {
public:
  Arranger(OpOperand &probabilities, const MaskedSoftmax &softmax)
      : probabilities(probabilities), softmax(softmax), parts(softmax.parts),
        builder(probabilities.getOwner()) {}

  void run(function_ref<Value(const AttentionOperands &)> create) {
    if (!findOperands() || !findAxes())
      return;
    // The mean of the values would depend on the query's position or group.
    if (hidesByNumber() &&
        (softmax.causal || (!keyHeads.empty() && axes['h'] != keyHeads)))
      return;
    Axes shared = axes;
    shared['h'] = keyHeads;
    AttentionOperands operands{arrange(query, "bhqd", "qd", axes),
                               arrange(key, "bhkd", "kd", shared),
                               arrange(value, "bhke", "ke", shared),
                               {},
                               {}};
    if (softmax.mask)
      operands.mask = arrange(createMask(*softmax.mask), "bhqk", "k", axes);
    if (!operands.query.value || !operands.key.value || !operands.value.value ||
        (softmax.mask && !operands.mask.value))
      return;
    followResult();
    operands.destination = createDestination(operands);
    PartLayout written = getLayout(operands.destination.layout, axes);
    if (!canRearrange(written, result.layout))
      return;
    Value attention = create(operands);
    if (!attention)
      return;
    if (hidesByNumber())
      attention =
          averageHiddenRows(builder, {attention, operands.destination.layout},
                            operands.mask, operands.value);
    result.value.replaceAllUsesWith(castTensor(
        builder, parts.rearrange(builder, attention, written, result.layout),
        result.value.getType()));
  }

private:
  bool hidesByNumber() const { return softmax.mask && softmax.mask->isFinite; }

  /// The other two operands of the product of which `known` has `layout`. The
  /// loops that `known` lacks are its depth.
  bool findOthers(OpOperand &known, const PartLayout &layout, char depth,
                  std::array<Tensor *, 2> others) {
    auto loops = AxisParts::findLoops(known, layout, [&](int64_t size) {
      std::string part = parts.add(size);
      axes[depth] += part;
      return part;
    });
    Tensor **other = others.data();
    for (OpOperand &operand : known.getOwner()->getOpOperands()) {
      auto found = loops ? AxisParts::select(*loops, operand) : std::nullopt;
      if (!found)
        return false;
      if (&operand != &known)
        **other++ = {operand.get(), *found};
    }
    return true;
  }

  bool findOperands() {
    axes['k'] = softmax.keys;
    if (!findOthers(softmax.product->getOpOperand(2), softmax.scores, 'd',
                    {&query, &key}) ||
        !findOthers(probabilities, softmax.probabilities, 'e',
                    {&value, &result}))
      return false;
    result.value = probabilities.getOwner()->getResult(0);
    if (query.hasAny(softmax.keys))
      std::swap(query, key);
    return true;
  }

  /// The parts that the keys have are the batch, and last of all their heads.
  /// Of the others one is the queries, and the rest are a group of heads.
  bool findAxes() {
    std::string shared, own;
    for (char part : llvm::join(softmax.probabilities, ""))
      if (!StringRef(softmax.keys).contains(part))
        (key.has(part) ? shared : own) += part;
    axes['q'] = softmax.causal.value_or(StringRef(own).take_back().str());
    std::erase_if(
        own, [&](char part) { return StringRef(axes['q']).contains(part); });
    keyHeads = StringRef(shared).take_back();
    axes['h'] = keyHeads + own;
    axes['b'] = shared.substr(0, shared.size() - keyHeads.size());
    return ShapedType::isStatic(parts.getSize(own));
  }

  static PartLayout getLayout(StringRef letters, Axes from) {
    return llvm::map_to_vector(letters, [&](char it) { return from[it]; });
  }

  /// A reshape can infer only one dynamic size for each axis, and none beside
  /// a size of 0.
  bool canRearrange(const PartLayout &from, const PartLayout &to) const {
    auto isClear = [&](StringRef axis) {
      return llvm::count_if(axis,
                            [&](char part) {
                              return parts.getSize(StringRef(&part, 1)) <= 0;
                            }) <= 1 &&
             !llvm::any_of(axis, [&](char part) {
               return parts.getSize(StringRef(&part, 1)) == 0;
             });
    };
    return std::ranges::is_permutation(llvm::join(from, ""),
                                       llvm::join(to, "")) &&
           llvm::all_of(from, isClear) && llvm::all_of(to, isClear);
  }

  /// `tensor` with those of the axes `letters` that it has, or that are
  /// `required`. Null if it has other parts than they.
  LabelledTensor arrange(const Tensor &tensor, StringRef letters,
                         StringRef required, Axes from) {
    if (!tensor.value)
      return {};
    std::string layout;
    for (char letter : letters)
      if (required.contains(letter) || tensor.hasAny(from[letter]))
        layout += letter;
    PartLayout target = getLayout(layout, from);
    if (!canRearrange(tensor.layout, target))
      return {};
    return {parts.rearrange(builder, tensor.value, tensor.layout, target),
            layout};
  }

  /// The mask before it is broadcast.
  Tensor createMask(const MaskedSoftmax::Mask &mask) {
    ElementSlice slice(mask.op, mask.element);
    if (!slice.canOutline())
      return {};
    auto [tensor, map] = slice.outline(builder);
    std::optional<PartLayout> layout = AxisParts::select(
        mask.loops, map, cast<ShapedType>(tensor.getType()).getShape());
    if (!layout)
      return {};
    Tensor found{tensor, *layout};
    while (std::optional<Tensor> source = skipCopy(found))
      found = *source;
    return found;
  }

  /// The source of a copy of the mask, if that still has the keys.
  std::optional<Tensor> skipCopy(const Tensor &mask) const {
    auto copy = mask.value.getDefiningOp<linalg::LinalgOp>();
    if (!getViewSource(copy) || isConversion(copy))
      return std::nullopt;
    auto loops = AxisParts::findLoops(copy->getOpOperand(1), mask.layout);
    auto layout =
        loops ? AxisParts::select(*loops, copy->getOpOperand(0)) : std::nullopt;
    Tensor source{copy->getOperand(0), layout.value_or(PartLayout())};
    return source.hasAny(softmax.keys) ? std::optional(source) : std::nullopt;
  }

  /// Goes on through the views, and the one rounding, that the step can do.
  void followResult() {
    bool isRounded = false;
    while (Operation *view = getOnlyView(result.value)) {
      auto layout = parts.passForward(view, result.layout);
      if (!layout || !canRearrange(*layout, *layout) ||
          (isConversion(view) && std::exchange(isRounded, true)))
        return;
      result = {view->getResult(0), *layout};
    }
  }

  /// Its axes are in the order of the result, as far as the step allows.
  LabelledTensor createDestination(const AttentionOperands &operands) {
    const LabelledTensor &queries = operands.query, &values = operands.value;
    std::string layout = queries.layout, order = result.getParts();
    layout.pop_back();
    llvm::sort(layout, [&](char a, char b) {
      return std::pair(order.find_first_of(axes[a]), a) <
             std::pair(order.find_first_of(axes[b]), b);
    });
    layout += 'e';
    Location loc = result.value.getLoc();
    SmallVector<OpFoldResult> sizes;
    for (char axis : layout) {
      const LabelledTensor &like = axis == 'e' ? values : queries;
      sizes.push_back(tensor::getMixedSize(builder, loc, like.value,
                                           int64_t(like.layout.find(axis))));
    }
    return {tensor::EmptyOp::create(builder, loc, sizes,
                                    getElementTypeOrSelf(result.value)),
            layout};
  }

  OpOperand &probabilities;
  const MaskedSoftmax &softmax;
  AxisParts parts;
  OpBuilder builder;
  Tensor query, key, value, result;
  Axes axes;
  /// The part of the heads that keys and values have.
  std::string keyHeads;
};

} // namespace

void diecast::arrangeAttention(
    OpOperand &probabilities, const MaskedSoftmax &softmax,
    function_ref<Value(const AttentionOperands &)> create) {
  Arranger(probabilities, softmax).run(create);
}
