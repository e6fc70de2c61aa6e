// The passes that take a model from linalg to a schedule of dispatches.

#ifndef DIECAST_DIALECT_TRANSFORMS_PASSES_H
#define DIECAST_DIALECT_TRANSFORMS_PASSES_H

#include "diecast/Dialect/IR/Dialect.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Pass/Pass.h"

namespace diecast {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "diecast/Dialect/Transforms/Passes.h.inc"

} // namespace diecast

#endif // DIECAST_DIALECT_TRANSFORMS_PASSES_H
