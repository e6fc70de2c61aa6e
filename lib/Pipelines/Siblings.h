// Finds the public functions that are one model with those to be compiled.

#ifndef DIECAST_LIB_PIPELINES_SIBLINGS_H
#define DIECAST_LIB_PIPELINES_SIBLINGS_H

#include "diecast/Pipelines/Pipelines.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace diecast {

/// An `entry` option that names `functions`, which are not imported yet, and
/// each public function that shares a parameter with them, directly or through
/// another. It leaves out those that cannot be imported with them, or whose
/// tensors `options.weights` lacks.
std::string listWithSiblings(llvm::ArrayRef<mlir::func::FuncOp> functions,
                             const PipelineOptions &options);

} // namespace diecast

#endif // DIECAST_LIB_PIPELINES_SIBLINGS_H
