// What a thread does for single iterations and outputs of a loop nest.

#include "ToGPU/Dispatch/Iterations.h"

#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace diecast::dispatch {

/// Stands in for a dynamic extent in choices that are made when compiling.
constexpr int64_t typicalExtent = 64;

/// Four fp32 values are the widest access. A long body gains nothing from it,
/// and would be slow to compile in several copies.
static int64_t chooseRunLength(linalg::LinalgOp op) {
  constexpr int64_t longestBody = 64;
  int64_t length = 0;
  op.getBlock()->walk([&](Operation *inside) {
    bool isLong = isa<math::SinOp, math::CosOp, math::TanOp, math::PowFOp,
                      cf::AssertOp, LoopLikeOpInterface>(inside);
    length += isLong ? longestBody : 1;
  });
  return length <= longestBody ? 4 : 1;
}

Iterations::Iterations(ImplicitLocOpBuilder &b, Kernel &kernel,
                       const Nest &nest, const DenseMap<Value, Value> &held)
    : target(*kernel.target), root(nest.root),
      reduction(Reduction::match(root)), b(b), kernel(kernel),
      starts(nest.starts), held(held) {
  for (Range range : root.createLoopRanges(b, b.getLoc()))
    extents.push_back(
        getValueOrCreateConstantIndexOp(b, b.getLoc(), range.size));
  // In the order of the first result, whose writes then coalesce.
  AffineMap map = root.getMatchingIndexingMap(root.getDpsInitOperand(0));
  for (unsigned axis : llvm::seq(map.getNumResults()))
    outer.push_back(map.getDimPosition(axis));
  for (unsigned loop : llvm::seq(root.getNumLoops()))
    if (!llvm::is_contained(outer, loop))
      inner.push_back(loop);
}

double Iterations::estimate(ArrayRef<unsigned> loops) const {
  double count = 1;
  for (unsigned loop : loops)
    count *= getConstantIntValue(extents[loop]).value_or(typicalExtent);
  return count;
}

Space Iterations::listOutputs(ArrayRef<unsigned> loops) const {
  return {b, root, loops, extents, inner.empty() ? chooseRunLength(root) : 1};
}

Space Iterations::listTerms() const {
  return {b, root, inner, extents,
          estimate(inner) >= 4 * target.chip.warpSize ? chooseRunLength(root)
                                                      : 1};
}

Values Iterations::getIndices(OpOperand *operand, const Point &point) {
  return llvm::map_to_vector(
      root.getMatchingIndexingMap(operand).getResults(), [&](AffineExpr e) {
        return affine::expandAffineExpr(b, b.getLoc(), e, point, {});
      });
}

Value Iterations::read(Value operand, ValueRange indices) const {
  if (!isa<MemRefType>(operand.getType()))
    return operand;
  if (Value element = held.lookup(operand))
    return element;
  return memref::LoadOp::create(b, operand, indices);
}

Values Iterations::cloneBody(linalg::LinalgOp op, ValueRange arguments,
                             const Point &point) const {
  IRMapping values;
  values.map(op.getBlock()->getArguments(), arguments);
  for (Operation &inside : op.getBlock()->without_terminator())
    if (auto index = dyn_cast<linalg::IndexOp>(inside))
      values.map(index.getResult(), point[index.getDim()]);
    else
      b.clone(inside, values);
  return llvm::map_to_vector(
      op.getBlock()->back().getOperands(),
      [&](Value value) { return values.lookupOrDefault(value); });
}

/// The outputs' values before the first iteration. Without a fill or a copy,
/// the op ignores them, or adds in place.
Values Iterations::begin(const Point &point) {
  Values sums;
  for (OpOperand &init : root.getDpsInitsMutable()) {
    Value sum = arith::ConstantOp::create(
        b, b.getZeroAttr(getElementTypeOrSelf(init.get())));
    if (starts.empty() && root.payloadUsesValueFromOperand(&init))
      sum = read(init.get(), getIndices(&init, point));
    for (linalg::LinalgOp start : starts)
      if (start.getDpsInits()[0] == init.get())
        sum = cloneBody(
            start,
            {read(start.getDpsInputs()[0], getIndices(&init, point)), sum},
            point)[0];
    sums.push_back(sum);
  }
  return sums;
}

Values Iterations::iterate(const Point &point, const Values &sums) {
  Values arguments;
  for (OpOperand *input : root.getDpsInputOperands())
    arguments.push_back(read(input->get(), getIndices(input, point)));
  llvm::append_range(arguments, sums);
  auto body = [&] { return cloneBody(root, arguments, point); };
  return hasAssertion(root) ? emitGuarded(b, kernel, sums, body) : body();
}

void Iterations::write(const Point &point, ValueRange sums) {
  for (auto [init, sum] : llvm::zip(root.getDpsInitsMutable(), sums))
    memref::StoreOp::create(b, sum, init.get(), getIndices(&init, point));
}

Values Iterations::reduceInOrder(ArrayRef<unsigned> loops, Point point,
                                 const Values &sums) {
  if (loops.empty())
    return iterate(point, sums);
  Value zero = arith::ConstantIndexOp::create(b, 0);
  return emitLoop(b, zero, extents[loops[0]],
                  arith::ConstantIndexOp::create(b, 1), sums,
                  [&](Value index, const Values &carried) {
                    point[loops[0]] = index;
                    return reduceInOrder(loops.drop_front(), point, carried);
                  });
}

void Iterations::computeAlone(ArrayRef<Point> points) {
  // LLVM widens only writes that no branch lies between.
  SmallVector<Values> sums;
  for (const Point &point : points)
    sums.push_back(reduceInOrder(inner, point, begin(point)));
  for (auto [point, sum] : llvm::zip(points, sums))
    write(point, sum);
}

Values Iterations::reduceTogether(const Lanes &lanes, const Space &terms,
                                  const Point &point) {
  auto addRun = [&](Value run, Values sums) {
    for (const Point &term : terms.locate(b, run, point))
      sums = iterate(term, sums);
    return sums;
  };
  Values totals = reduction->combineWarp(
      b, target,
      lanes.forEachRun(terms.getNumRuns(), reduction->createIdentities(b),
                       addRun));
  return lanes.inBlock(
      [&] { return reduction->combineBlock(b, kernel, lanes.thread, totals); },
      [&] { return totals; });
}

Values Iterations::computeTogether(const Lanes &lanes, const Space &terms,
                                   const Point &point) {
  Values sums = begin(point);
  sums = reduction && !inner.empty()
             ? reduction->combine(b, sums, reduceTogether(lanes, terms, point))
             : reduceInOrder(inner, point, sums);
  lanes.inFirstLane([&] { write(point, sums); });
  return sums;
}

void Iterations::writeTogether(const Lanes &lanes, const Space &terms,
                               const Point &point) {
  Values totals = reduceTogether(lanes, terms, point);
  lanes.inFirstLane(
      [&] { write(point, reduction->combine(b, begin(point), totals)); });
}

} // namespace diecast::dispatch
