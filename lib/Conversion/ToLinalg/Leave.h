// The last steps of a lowering that hands its functions to another compiler.

#ifndef DIECAST_CONVERSION_TOLINALG_LEAVE_H
#define DIECAST_CONVERSION_TOLINALG_LEAVE_H

#include "diecast/Dialect/Analysis/Program.h"

namespace diecast {

/// Gives a parameter that has no stored type its name in place of its symbol.
void restoreName(mlir::func::FuncOp entry, const Parameter &parameter);

/// Expands picks and roundings, and makes `entry` an ordinary function.
void leaveEntry(mlir::func::FuncOp entry);

/// Erases what describes the model, unless other functions still need it.
void leaveModule(mlir::ModuleOp module,
                 llvm::ArrayRef<mlir::func::FuncOp> lowered);

} // namespace diecast

#endif // DIECAST_CONVERSION_TOLINALG_LEAVE_H
