// What the lanes of a warp, or the blocks of a launch, do together.

#ifndef DIECAST_LIB_CONVERSION_TOGPU_EMIT_COLLECTIVES_H
#define DIECAST_LIB_CONVERSION_TOGPU_EMIT_COLLECTIVES_H

#include "ToGPU/Emit/Kernel.h"

namespace diecast::emit {

/// `mma.sync`: sums += a * b, for a 16 by 16 matrix in four words and a 16 by 8
/// one in two.
void multiplyFragments(Emitter &e, DType type, llvm::ArrayRef<mlir::Value> a,
                       llvm::ArrayRef<mlir::Value> b,
                       llvm::MutableArrayRef<mlir::Value> sums);

/// `ldmatrix`: a word from each of `count` 8 by 8 matrices of 16-bit elements.
/// Each 8 lanes give the addresses of one matrix's rows.
Values loadFragments(Emitter &e, mlir::Value address, int count,
                     bool transpose);

/// The `value` of lane `source`.
mlir::Value readLane(Emitter &e, mlir::Value value, Int source);

/// Combines the values of each `lanes` neighbouring lanes, a power of two. All
/// of them get the same bits if `combine` is commutative.
mlir::Value
reduceLanes(Emitter &e, mlir::Value value, int64_t lanes,
            llvm::function_ref<mlir::Value(mlir::Value, mlir::Value)> combine);

/// Counts this block among the `count` that share `ticket`, and gives true in
/// the last of them, which can then read what the others wrote before they
/// came. No block waits for another. `slot` is a word of shared memory.
Int arrivesLast(Kernel &e, const ThreadGroup &threads, Int ticket, Int count,
                mlir::Value slot);

} // namespace diecast::emit

#endif // DIECAST_LIB_CONVERSION_TOGPU_EMIT_COLLECTIVES_H
