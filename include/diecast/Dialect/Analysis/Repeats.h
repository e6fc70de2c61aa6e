// Finds the ops with which a backward pass computes forward values again.

#ifndef DIECAST_DIALECT_ANALYSIS_REPEATS_H
#define DIECAST_DIALECT_ANALYSIS_REPEATS_H

#include "diecast/Dialect/Analysis/Gradients.h"

namespace diecast {

/// For each backward op of the function's own block that repeats a forward op,
/// as under activation checkpointing, that forward op. The two are equal, and
/// so are their operands, or else those are repeats too. Needs the IR of
/// `diecast-import`, without its marks.
using Repeats = llvm::MapVector<mlir::Operation *, mlir::Operation *>;
Repeats findRepeats(mlir::func::FuncOp entry, const Phases &phases);

} // namespace diecast

#endif // DIECAST_DIALECT_ANALYSIS_REPEATS_H
