// Hopper's asynchronous instructions: mbarriers, TMA and wgmma.

#ifndef DIECAST_CONVERSION_TOGPU_NVIDIA_HOPPER_H
#define DIECAST_CONVERSION_TOGPU_NVIDIA_HOPPER_H

#include "ToGPU/Emit/SharedTile.h"

namespace diecast::emit {

/// One barrier in shared memory for each stage of a ring. A turn counts stages
/// from the first, round the ring any number of times.
class Barriers {
public:
  static constexpr int64_t bytesEach = 8;

  Barriers(Emitter &e, mlir::Value first, int64_t count)
      : e(e), first(first), count(count) {}

  void initialize(int64_t arrivals) const;
  mlir::Value get(Int turn) const;
  void arrive(Int turn) const;
  /// The turn then also needs these bytes from TMA.
  void arriveExpecting(Int turn, Int bytes) const;
  /// The turn then also needs this thread's asynchronous copies to land.
  void holdForCopies(Int turn) const;
  void wait(Int turn) const;
  /// Waits for the turn before this one on the same stage, if there was one.
  void waitForPrevious(Int turn) const;

private:
  void waitForParity(Int turn, Int parity) const;

  Emitter &e;
  mlir::Value first;
  int64_t count;
};

/// Tensor map `index` of an array that the host wrote.
mlir::Value getTensorMap(Emitter &e, mlir::Value maps, Int index);
/// Must come before a thread's first use of a map.
void acquireTensorMap(Emitter &e, mlir::Value map);

/// Copies a tile by TMA, a panel at a time, with zeros past the matrix.
void copyByTma(Emitter &e, mlir::Value map, const SharedTile &layout,
               mlir::Value tile, Int firstRow, Int firstByte,
               mlir::Value barrier);

/// Orders ordinary accesses to the block's shared memory before those of TMA
/// and wgmma.
void fenceSharedForAsync(Emitter &e);
/// The same for global memory too, which costs a memory barrier across the
/// whole GPU.
void fenceAllForAsync(Emitter &e);

/// Every thread of a warpgroup gives up registers down to `count`, or waits
/// until it can have that many.
void releaseRegisters(Emitter &e, int count);
void claimRegisters(Emitter &e, int count);

/// Issues sums += a * b as a group of its own. `b` is the k positions from
/// `depth` of all rows of `tile`. Neither `a` nor the sums that it gives may be
/// touched before the group is waited for.
Values startWgmma(Emitter &e, const gpuabi::MatrixInstruction &instruction,
                  llvm::ArrayRef<mlir::Value> a, const SharedTile &layout,
                  mlir::Value tile, int64_t depth,
                  llvm::ArrayRef<mlir::Value> sums);

/// Waits until at most `pending` groups are left. The sums pass through the
/// wait, so that no use of them can move above it.
Values waitForWgmma(Emitter &e, int pending, llvm::ArrayRef<mlir::Value> sums);

} // namespace diecast::emit

#endif // DIECAST_CONVERSION_TOGPU_NVIDIA_HOPPER_H
