// Which of the passes that make a schedule needs which.

#ifndef DIECAST_DIALECT_ANALYSIS_SCHEDULEORDER_H
#define DIECAST_DIALECT_ANALYSIS_SCHEDULEORDER_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace diecast {

/// The entries that `pass` works on: those whose last required pass is the one
/// before it. If `pass` is required too, they move on to its stage. Fails with
/// an error if there are none.
mlir::FailureOr<llvm::SmallVector<mlir::func::FuncOp>>
enterSchedulePass(mlir::ModuleOp module, llvm::StringRef pass);

/// The required passes that lead from the stage `from` to the stage `to`. Empty
/// unless both are stages of scheduling, in that order.
llvm::SmallVector<llvm::StringRef> listPassesBetween(llvm::StringRef from,
                                                     llvm::StringRef to);

} // namespace diecast

#endif // DIECAST_DIALECT_ANALYSIS_SCHEDULEORDER_H
