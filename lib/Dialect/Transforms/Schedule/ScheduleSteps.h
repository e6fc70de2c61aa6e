// The steps of diecast-schedule, in the order in which they run.

#ifndef DIECAST_LIB_DIALECT_TRANSFORMS_SCHEDULE_SCHEDULESTEPS_H
#define DIECAST_LIB_DIALECT_TRANSFORMS_SCHEDULE_SCHEDULESTEPS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace diecast {

/// Asserts what each op assumes about sizes and indices, so that no input can
/// make generated code read out of bounds or divide by zero.
void insertGuards(mlir::func::FuncOp entry);

/// Makes one `diecast.attention` of each softmax between two products whose
/// scores nothing else reads. For a GPU, its depths must be ones that the
/// kernels take.
void formAttentions(mlir::func::FuncOp entry, bool isForCpu);

/// Makes a `diecast.update` of each insertion that gives a state's new value.
void formUpdates(mlir::func::FuncOp entry);

/// Turns each matrix product that the tuned kernels can run into a
/// `diecast.matmul`, or for a CPU that trains, a `diecast.transposed_matmul`
/// where that saves a copy.
void formMatmuls(mlir::func::FuncOp entry, bool isForCpu);

/// Turns slices, concatenations, pads, softmaxes and named ops into generics,
/// so that they fuse with each other and every kernel is one loop nest.
void convertToGenerics(mlir::func::FuncOp entry);

/// Gives an fp64 accumulator to each generic whose fp32 sum may be long.
void widenLongSums(mlir::func::FuncOp entry);

/// Replaces the comparisons of a key's position with its query's, in the mask
/// of each `diecast.attention`, by a shift and a window. What else the mask
/// holds keeps only the axes on which it depends. Returns whether any mask
/// changed.
bool simplifyMasks(mlir::func::FuncOp entry);

/// Makes reshapes of the copies that move only axes of size 1, and has a fused
/// GEMM or an attention write its result as the copy after it would.
void removeCopies(mlir::func::FuncOp entry);

/// Moves each computation into a kernel function, and calls it by a dispatch.
/// Fails with an error at a shape that is not known before a run.
mlir::LogicalResult outlineDispatches(mlir::func::FuncOp entry);

} // namespace diecast

#endif // DIECAST_LIB_DIALECT_TRANSFORMS_SCHEDULE_SCHEDULESTEPS_H
