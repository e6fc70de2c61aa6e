// The loops by which the threads of a grid share out work.

#ifndef DIECAST_CONVERSION_TOGPU_DISPATCH_GRID_H
#define DIECAST_CONVERSION_TOGPU_DISPATCH_GRID_H

#include "ToGPU/Emit/TargetInfo.h"

namespace diecast::dispatch {

using Values = llvm::SmallVector<mlir::Value>;

/// Returns what the last iteration gave.
Values emitLoop(mlir::ImplicitLocOpBuilder &b, mlir::Value lower,
                mlir::Value upper, mlir::Value stride, mlir::ValueRange carried,
                llvm::function_ref<Values(mlir::Value, Values)> body);

/// Gives each of `count` things to one thread. Returns the best number of
/// blocks, though any will do.
mlir::Value forEachByThread(mlir::ImplicitLocOpBuilder &b,
                            const emit::TargetInfo &target, mlir::Value count,
                            llvm::function_ref<void(mlir::Value)> body);

/// The threads that share a row: a warp, or for a long row a block. They have
/// the same rows, so they can meet at shuffles and barriers.
class Lanes {
public:
  /// A row is `runs` pieces of work.
  Lanes(mlir::ImplicitLocOpBuilder &b, const emit::TargetInfo &target,
        mlir::Value runs);

  /// Like forEachByThread.
  mlir::Value forEachRow(mlir::Value rows,
                         llvm::function_ref<void(mlir::Value)> body) const;
  /// Loops over this thread's share of a row.
  Values forEachRun(mlir::Value runs, mlir::ValueRange carried,
                    llvm::function_ref<Values(mlir::Value, Values)> body) const;

  /// What `body` gives in a block, and `otherwise` in a warp.
  Values inBlock(llvm::function_ref<Values()> body,
                 llvm::function_ref<Values()> otherwise) const;
  void inFirstLane(llvm::function_ref<void()> body) const;
  /// Afterwards each thread sees what the others wrote before.
  void synchronize() const;

  /// This thread's number within the block.
  mlir::Value thread;

private:
  mlir::Value choose(mlir::Value forBlock, mlir::Value forWarp) const;

  mlir::ImplicitLocOpBuilder &b;
  const emit::TargetInfo &target;
  int64_t warpSize;
  mlir::Value isBlock;
  mlir::Value lane;
};

} // namespace diecast::dispatch

#endif // DIECAST_CONVERSION_TOGPU_DISPATCH_GRID_H
