// What the lanes of a warp, or the blocks of a launch, do together.

#ifndef DIECAST_CONVERSION_TOGPU_EMIT_COLLECTIVES_H
#define DIECAST_CONVERSION_TOGPU_EMIT_COLLECTIVES_H

#include "ToGPU/Emit/Kernel.h"

namespace diecast::emit {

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

#endif // DIECAST_CONVERSION_TOGPU_EMIT_COLLECTIVES_H
