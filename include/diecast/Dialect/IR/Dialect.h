// The diecast dialect: its attributes, types and ops.

#ifndef DIECAST_DIALECT_IR_DIALECT_H
#define DIECAST_DIALECT_IR_DIALECT_H

#include "diecast/Numerics/Encoding.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/ControlFlowInterfaces.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace diecast {

/// What an op writes to if it can fail the run.
struct RunStatus : mlir::SideEffects::Resource::Base<RunStatus> {
  llvm::StringRef getName() final { return "RunStatus"; }
};

} // namespace diecast

#include "diecast/Dialect/IR/Dialect.h.inc"
#include "diecast/Dialect/IR/Enums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "diecast/Dialect/IR/Attributes.h.inc"
#define GET_TYPEDEF_CLASSES
#include "diecast/Dialect/IR/Types.h.inc"
#define GET_OP_CLASSES
#include "diecast/Dialect/IR/Ops.h.inc"

namespace diecast {

/// The dtype of a scalar type, or of a tensor's elements, if files can hold it.
std::optional<DType> getDType(mlir::Type type);

/// The scalar type of fp32, bf16 or fp16.
mlir::FloatType getFloatType(mlir::MLIRContext *context, DType type);

/// Makes the dispatches and launches in `entry` call the kernels of their names
/// in the nested module `kernels`.
void referToKernelsIn(mlir::Operation *kernels, mlir::Operation *entry);

/// True for f32, bf16 and f16, and for tensors of them.
bool hasPlainFloats(mlir::Type type);

} // namespace diecast

#endif // DIECAST_DIALECT_IR_DIALECT_H
