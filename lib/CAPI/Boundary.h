// Carries errors and tensors between the C API and C++.

#ifndef DIECAST_LIB_CAPI_BOUNDARY_H
#define DIECAST_LIB_CAPI_BOUNDARY_H

#include "diecast-c/Types.h"
#include "diecast/Numerics/Tensor.h"

#include <functional>

namespace diecast::capi {

/// Does `work`, and returns what it throws, or null.
DiecastError *guard(const std::function<void()> &work) noexcept;

/// Throws Error, naming the argument `what`, if `pointer` is null.
void checkGiven(const void *pointer, const char *what);

template <typename T> T &require(T *pointer, const char *what) {
  checkGiven(static_cast<const void *>(pointer), what);
  return *pointer;
}

/// Empty for null.
inline std::string toString(const char *text) { return text ? text : ""; }

/// These throw Error for a number or a name that is none. `what` has the dtype,
/// which must be fp32, bf16 or fp16.
DType getFloatType(int32_t type, const char *what);
Format getFormat(const char *text);
ElementType getElementType(int32_t dtype);

/// These throw Error for a tensor that is malformed.
TensorView unwrap(const DiecastTensor &tensor);
std::vector<TensorView> unwrap(const DiecastTensor *tensors, int64_t count);

/// The result points into `view`, for its name and shape.
DiecastTensor wrap(const TensorView &view);

} // namespace diecast::capi

#endif // DIECAST_LIB_CAPI_BOUNDARY_H
