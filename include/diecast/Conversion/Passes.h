// The passes that lower Diecast's IR to something that runs.

#ifndef DIECAST_CONVERSION_PASSES_H
#define DIECAST_CONVERSION_PASSES_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Pass/Pass.h"

namespace diecast {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "diecast/Conversion/Passes.h.inc"

} // namespace diecast

#endif // DIECAST_CONVERSION_PASSES_H
