// Turns units into regions, and back.

#ifndef DIECAST_DIALECT_TRANSFORMS_CAST_UNITS_H
#define DIECAST_DIALECT_TRANSFORMS_CAST_UNITS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace diecast {

/// Wraps each run of ops from one unit's first marked op to its last in a
/// `diecast.unit`. A run ends where another unit's ops begin.
void formUnits(mlir::func::FuncOp entry);

/// Inlines every unit, since gathers and epilogues cross them. Each cast keeps
/// its unit's name.
void dissolveUnits(mlir::func::FuncOp entry);

} // namespace diecast

#endif // DIECAST_DIALECT_TRANSFORMS_CAST_UNITS_H
