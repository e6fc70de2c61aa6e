// Numbers the iterations of some of a linalg op's loops, for threads to share.

#include "ToGPU/Dispatch/Space.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

#include <numeric>

using namespace mlir;
using namespace diecast::dispatch;

/// Whether the loops matter only as two neighbouring axes of dense operands.
static bool moveTogether(linalg::LinalgOp op, unsigned outer, unsigned inner) {
  WalkResult indices = op->walk([&](linalg::IndexOp index) {
    return WalkResult(
        success(index.getDim() != outer && index.getDim() != inner));
  });
  if (indices.wasInterrupted())
    return false;
  return llvm::all_of(op->getOpOperands(), [&](OpOperand &operand) {
    ArrayRef<AffineExpr> axes =
        op.getMatchingIndexingMap(&operand).getResults();
    auto moves = [&](AffineExpr axis) {
      return axis.isFunctionOfDim(outer) || axis.isFunctionOfDim(inner);
    };
    axes = axes.drop_until(moves);
    return axes.empty() ||
           (llvm::count_if(axes, moves) == 2 &&
            axes[0] == getAffineDimExpr(outer, op.getContext()) &&
            axes[1] == getAffineDimExpr(inner, op.getContext()) &&
            cast<MemRefType>(operand.get().getType()).getLayout().isIdentity());
  });
}

Space::Space(ImplicitLocOpBuilder &b, linalg::LinalgOp op,
             ArrayRef<unsigned> loops, ArrayRef<Value> extents,
             int64_t longestRun) {
  numRuns = arith::ConstantIndexOp::create(b, 1);
  for (unsigned loop : loops) {
    if (axes.empty() || !op ||
        !moveTogether(op, axes.back().loops.back(), loop))
      axes.push_back({{}, numRuns});
    axes.back().loops.push_back(loop);
  }
  for (Axis &axis : axes) {
    for (unsigned loop : axis.loops) {
      Value extent = extents[loop];
      if (auto known = getConstantIntValue(extent);
          known && &axis == &axes.back()) {
        int64_t factor = std::gcd(*known, longestRun / runLength);
        runLength *= factor;
        extent = arith::ConstantIndexOp::create(b, *known / factor);
      }
      axis.extent = b.createOrFold<arith::MulIOp>(axis.extent, extent);
    }
    numRuns = b.createOrFold<arith::MulIOp>(numRuns, axis.extent);
  }
}

/// The position of a run along each axis, by arithmetic on `type`.
SmallVector<Value> Space::split(ImplicitLocOpBuilder &b, Value run,
                                Type type) const {
  SmallVector<Value> positions(axes.size());
  Value rest = arith::IndexCastUIOp::create(b, type, run);
  for (size_t axis : llvm::reverse(llvm::seq(axes.size()))) {
    Value position = rest;
    if (axis > 0) {
      Value extent = arith::IndexCastUIOp::create(b, type, axes[axis].extent);
      position = arith::RemUIOp::create(b, rest, extent);
      rest = arith::DivUIOp::create(b, rest, extent);
    }
    positions[axis] =
        arith::IndexCastUIOp::create(b, b.getIndexType(), position);
  }
  return positions;
}

SmallVector<Point> Space::locate(ImplicitLocOpBuilder &b, Value run,
                                 Point point) const {
  if (axes.empty())
    return {point};
  auto constant = [&](int64_t value) -> Value {
    return arith::ConstantIndexOp::create(b, value);
  };
  SmallVector<Value> positions{run};
  if (axes.size() > 1) {
    // A GPU divides 32-bit integers several times as fast.
    auto splitAs = [&](Type type) {
      return [&, type](OpBuilder &, Location) {
        scf::YieldOp::create(b, split(b, run, type));
      };
    };
    Value isSmall = b.createOrFold<arith::CmpIOp>(
        arith::CmpIPredicate::ule, numRuns, constant(UINT32_MAX));
    positions = scf::IfOp::create(b, isSmall, splitAs(b.getI32Type()),
                                  splitAs(b.getI64Type()))
                    .getResults();
  }
  for (auto [axis, position] : llvm::zip(axes, positions))
    for (unsigned loop : axis.loops)
      point[loop] = loop == axis.loops.back() ? position : constant(0);

  Value first =
      b.createOrFold<arith::MulIOp>(positions.back(), constant(runLength));
  SmallVector<Point> points(runLength, point);
  for (auto [offset, each] : llvm::enumerate(points))
    each[axes.back().loops.back()] =
        b.createOrFold<arith::AddIOp>(first, constant(offset));
  return points;
}
