// Follows the axes of a tensor through transposes and reshapes.

#include "diecast/Dialect/Analysis/AxisParts.h"

#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "diecast/Dialect/IR/Dialect.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace diecast;

std::string AxisParts::add(int64_t size) {
  if (size == 1)
    return "";
  sizes.push_back(size);
  return {static_cast<char>('A' + sizes.size() - 1)};
}

int64_t AxisParts::getSize(StringRef parts) const {
  int64_t size = 1;
  for (char part : parts) {
    if (ShapedType::isDynamic(sizes[part - 'A']))
      return ShapedType::kDynamic;
    size *= sizes[part - 'A'];
  }
  return size;
}

std::optional<PartLayout>
AxisParts::findLoops(OpOperand &operand, const PartLayout &layout,
                     function_ref<std::string(int64_t)> name) {
  auto op = cast<linalg::LinalgOp>(operand.getOwner());
  AffineMap map = op.getMatchingIndexingMap(&operand);
  PartLayout loops;
  for (auto [loop, size] : llvm::enumerate(op.getStaticLoopRanges())) {
    if (auto axis =
            map.getResultPosition(getAffineDimExpr(loop, op.getContext())))
      loops.push_back(layout[*axis]);
    else if (size != 1 && !name)
      return std::nullopt;
    else
      loops.push_back(size == 1 ? "" : name(size));
  }
  return select(loops, operand) == layout ? std::optional(loops) : std::nullopt;
}

std::optional<PartLayout> AxisParts::select(const PartLayout &loops,
                                            AffineMap map,
                                            ArrayRef<int64_t> shape) {
  PartLayout layout;
  for (auto [index, size] : llvm::zip(map.getResults(), shape)) {
    auto loop = dyn_cast<AffineDimExpr>(index);
    if (loop ? llvm::count(map.getResults(), index) > 1
             : index != 0 || size != 1)
      return std::nullopt;
    layout.push_back(loop ? loops[loop.getPosition()] : "");
  }
  return layout;
}

std::optional<PartLayout> AxisParts::select(const PartLayout &loops,
                                            OpOperand &operand) {
  auto op = cast<linalg::LinalgOp>(operand.getOwner());
  return select(loops, op.getMatchingIndexingMap(&operand),
                op.getShape(&operand));
}

/// Deals the parts out to axes of these sizes. Two dynamic axes could divide
/// their product in another way than two dynamic parts do.
bool AxisParts::split(StringRef parts, ArrayRef<int64_t> shape,
                      PartLayout &layout) const {
  if (llvm::count_if(shape, ShapedType::isDynamic) > 1)
    return false;
  for (int64_t size : shape) {
    size_t count = 0;
    while (count <= parts.size() && getSize(parts.take_front(count)) != size)
      ++count;
    if (count > parts.size())
      return false;
    layout.push_back(parts.take_front(count).str());
    parts = parts.drop_front(count);
  }
  return parts.empty();
}

/// `to` is the source or the result of `op`, and the other has the layout
/// `from`.
std::optional<PartLayout>
AxisParts::reshape(Operation *op, const PartLayout &from, Value to) const {
  if (isa<tensor::CastOp>(op))
    return from;
  auto collapse = dyn_cast<tensor::CollapseShapeOp>(op);
  SmallVector<ReassociationIndices, 4> groups =
      collapse ? collapse.getReassociationIndices()
               : cast<tensor::ExpandShapeOp>(op).getReassociationIndices();
  ArrayRef<int64_t> shape = cast<ShapedType>(to.getType()).getShape();
  PartLayout layout;
  for (auto [axis, group] : llvm::enumerate(groups))
    if (shape.size() <= from.size())
      layout.push_back(
          llvm::join(ArrayRef(from).slice(group[0], group.size()), ""));
    else if (!split(from[axis], shape.slice(group[0], group.size()), layout))
      return std::nullopt;
  // A scalar expands to axes of size 1.
  layout.resize(shape.size());
  return layout;
}

std::optional<PartLayout>
AxisParts::passForward(Operation *view, const PartLayout &layout) const {
  if (isReshape(view))
    return reshape(view, layout, view->getResult(0));
  if (isa<RoundOp>(view))
    return layout;
  std::optional<PartLayout> loops =
      isa<linalg::LinalgOp>(view) ? findLoops(view->getOpOperand(0), layout)
                                  : std::nullopt;
  return loops ? select(*loops, view->getOpOperand(1)) : std::nullopt;
}

std::optional<PartLayout> AxisParts::passBack(Operation *op,
                                              const PartLayout &layout) const {
  return reshape(op, layout, op->getOperand(0));
}

/// The axes of `fine` that make up each of `coarse`, which has none of size 1.
static SmallVector<ReassociationIndices> associate(const PartLayout &fine,
                                                   const PartLayout &coarse) {
  SmallVector<ReassociationIndices> groups(coarse.size());
  if (coarse.empty())
    return groups;
  size_t group = 0, taken = 0;
  for (auto [axis, parts] : llvm::enumerate(fine)) {
    if (taken == coarse[group].size() && group + 1 < coarse.size()) {
      ++group;
      taken = 0;
    }
    groups[group].push_back(static_cast<int64_t>(axis));
    taken += parts.size();
  }
  return groups;
}

/// One collapse or one expansion.
Value AxisParts::regroup(OpBuilder &builder, Value value,
                         const PartLayout &from, const PartLayout &to) const {
  if (from == to)
    return value;
  auto getType = [&](const PartLayout &layout) {
    return RankedTensorType::get(
        llvm::map_to_vector(layout, [&](StringRef it) { return getSize(it); }),
        getElementTypeOrSelf(value));
  };
  value = castTensor(builder, value, getType(from));
  if (to.size() < from.size())
    return builder.createOrFold<tensor::CollapseShapeOp>(
        value.getLoc(), getType(to), value, associate(from, to));
  return builder.createOrFold<tensor::ExpandShapeOp>(
      value.getLoc(), getType(to), value, associate(to, from));
}

Value AxisParts::rearrange(OpBuilder &builder, Value value,
                           const PartLayout &from, const PartLayout &to) const {
  auto dropUnits = [](PartLayout layout) {
    llvm::erase(layout, "");
    return layout;
  };
  auto separate = [](const PartLayout &layout) {
    PartLayout parts;
    for (char part : llvm::join(layout, ""))
      parts.emplace_back(1, part);
    return parts;
  };
  if (from == to)
    return value;
  PartLayout before = dropUnits(from), after = dropUnits(to);
  value = regroup(builder, value, from, before);
  // Axes that stay whole are transposed as they are.
  bool regroups = !std::ranges::is_permutation(before, after);
  PartLayout source = regroups ? separate(from) : before;
  PartLayout target = regroups ? separate(to) : after;
  value = regroup(builder, value, before, source);
  value = transpose(builder, value,
                    llvm::map_to_vector(target, [&](const std::string &axis) {
                      return int64_t(llvm::find(source, axis) - source.begin());
                    }));
  return regroup(builder, regroup(builder, value, target, after), after, to);
}
