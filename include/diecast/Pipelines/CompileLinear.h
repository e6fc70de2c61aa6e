// Compiles one fused GEMM, from its shape and format alone.

#ifndef DIECAST_PIPELINES_COMPILELINEAR_H
#define DIECAST_PIPELINES_COMPILELINEAR_H

#include "diecast/Artifact/Artifact.h"
#include "diecast/Numerics/LinearShape.h"

namespace diecast {

/// An artifact for the GPU `target` whose last step is the product. Its inputs
/// are the product's, and then the bias. Throws Error.
Artifact compileLinear(const LinearShape &shape, const std::string &target);

} // namespace diecast

#endif // DIECAST_PIPELINES_COMPILELINEAR_H
