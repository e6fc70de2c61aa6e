// Looks through the annotations of upstream's shard dialect.

#ifndef DIECAST_DIALECT_ANALYSIS_SHARDINGS_H
#define DIECAST_DIALECT_ANALYSIS_SHARDINGS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace diecast {

/// Whether `op` says how a tensor is split over devices, and changes no value.
bool isSharding(mlir::Operation *op);

/// Removes those on parameters and constants, which Diecast shards by rows
/// itself. Those on activations are a host compiler's.
void dropWeightShardings(mlir::func::FuncOp entry);

/// Removes them all, for Diecast's own back end, where each rank has whole
/// activations.
void dropShardings(mlir::func::FuncOp entry);

} // namespace diecast

#endif // DIECAST_DIALECT_ANALYSIS_SHARDINGS_H
