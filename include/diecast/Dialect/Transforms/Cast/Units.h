// Turns units into regions, and back.

#ifndef DIECAST_DIALECT_TRANSFORMS_CAST_UNITS_H
#define DIECAST_DIALECT_TRANSFORMS_CAST_UNITS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace diecast {

struct UnitChoice {
  mlir::StringAttr path;
  /// Null unless the op belongs to a contraction that the policy governs.
  mlir::Type compute;
};

/// Notes the unit of an op of the entry function's own block. The IR does not
/// verify again until `formUnits` has run.
void putInUnit(mlir::Operation *op, UnitChoice unit);

/// Wraps each run of ops, from the first that was put in a unit to the last, in
/// a `diecast.unit`. A run ends at an op of another unit, and at a contraction
/// of another dtype. `attentions` are the paths of the attention units.
void formUnits(mlir::func::FuncOp entry,
               const llvm::DenseSet<mlir::StringAttr> &attentions);

/// Inlines every unit, since gathers and epilogues cross them. Each cast keeps
/// its unit's name.
void dissolveUnits(mlir::func::FuncOp entry);

} // namespace diecast

#endif // DIECAST_DIALECT_TRANSFORMS_CAST_UNITS_H
