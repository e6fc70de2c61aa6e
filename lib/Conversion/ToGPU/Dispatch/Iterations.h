// What a thread does for single iterations and outputs of a loop nest.

#ifndef DIECAST_CONVERSION_TOGPU_DISPATCH_ITERATIONS_H
#define DIECAST_CONVERSION_TOGPU_DISPATCH_ITERATIONS_H

#include "ToGPU/Dispatch/Dispatch.h"
#include "ToGPU/Dispatch/Grid.h"
#include "ToGPU/Dispatch/Reduction.h"
#include "ToGPU/Dispatch/Space.h"

namespace diecast::dispatch {

class Iterations {
public:
  /// `held` has the buffers whose element, for the iterations that are emitted,
  /// is in a register.
  Iterations(mlir::ImplicitLocOpBuilder &b, Kernel &kernel, const Nest &nest,
             const llvm::DenseMap<mlir::Value, mlir::Value> &held);

  /// How many iterations `loops` have, or are likely to.
  double estimate(llvm::ArrayRef<unsigned> loops) const;
  /// The outputs along `loops`, in runs that one thread takes.
  Space listOutputs(llvm::ArrayRef<unsigned> loops) const;
  /// The terms of one output, likewise.
  Space listTerms() const;

  /// This thread alone computes the outputs at `points`, and writes them.
  void computeAlone(llvm::ArrayRef<Point> points);
  /// Each of `lanes` gets the outputs at `point`, which the first writes.
  Values computeTogether(const Lanes &lanes, const Space &terms,
                         const Point &point);
  /// Likewise for a reduction whose outputs only the first lane needs, so that
  /// no other reads a destination that it is writing.
  void writeTogether(const Lanes &lanes, const Space &terms,
                     const Point &point);

  const emit::TargetInfo &target;
  mlir::linalg::LinalgOp root;
  Values extents;
  /// The loops that index the results, and the others.
  llvm::SmallVector<unsigned> outer, inner;
  /// Empty if the order of the terms matters.
  std::optional<Reduction> reduction;

private:
  Values getIndices(mlir::OpOperand *operand, const Point &point);
  mlir::Value read(mlir::Value operand, mlir::ValueRange indices) const;
  Values cloneBody(mlir::linalg::LinalgOp op, mlir::ValueRange arguments,
                   const Point &point) const;
  Values begin(const Point &point);
  Values iterate(const Point &point, const Values &sums);
  Values reduceInOrder(llvm::ArrayRef<unsigned> loops, Point point,
                       const Values &sums);
  Values reduceTogether(const Lanes &lanes, const Space &terms,
                        const Point &point);
  void write(const Point &point, mlir::ValueRange sums);

  mlir::ImplicitLocOpBuilder &b;
  Kernel &kernel;
  llvm::ArrayRef<mlir::linalg::LinalgOp> starts;
  const llvm::DenseMap<mlir::Value, mlir::Value> &held;
};

} // namespace diecast::dispatch

#endif // DIECAST_CONVERSION_TOGPU_DISPATCH_ITERATIONS_H
