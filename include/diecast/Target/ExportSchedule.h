// Translates the entry function of a lowered module to a schedule.

#ifndef DIECAST_TARGET_EXPORTSCHEDULE_H
#define DIECAST_TARGET_EXPORTSCHEDULE_H

#include "diecast/Artifact/Schedule.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace diecast {

/// Needs the IR of `diecast-lower-to-cpu` or `diecast-lower-to-gpu`; `kernels`
/// is its nested module.
mlir::FailureOr<schedule::Schedule> exportSchedule(mlir::func::FuncOp entry,
                                                   mlir::Operation *kernels);

} // namespace diecast

#endif // DIECAST_TARGET_EXPORTSCHEDULE_H
