// One Linear on a stored weight: what the C API's lone GEMM computes.

#ifndef DIECAST_NUMERICS_LINEARSHAPE_H
#define DIECAST_NUMERICS_LINEARSHAPE_H

#include "diecast/Numerics/MatrixScales.h"

namespace diecast {

/// output[m, n] = input[m, k] * weight + bias[n], for any m.
struct LinearShape {
  int64_t n = 0;
  int64_t k = 0;
  /// The weight is [n, k] if this is 1, and [k, n] if it is 0.
  int64_t axis = 1;
  Format format;
  /// The input's dtype, in which the product multiplies.
  DType compute = DType::F32;
  DType output = DType::F32;
  std::optional<DType> bias;

  Encoding getEncoding() const {
    return Encoding::get({axis ? n : k, axis ? k : n}, format, {1 - axis});
  }
  WeightWindow getWindow() const { return {.axis = axis, .n = n, .k = k}; }
};

} // namespace diecast

#endif // DIECAST_NUMERICS_LINEARSHAPE_H
