// Carries errors and tensors between the C API and C++.

#include "Boundary.h"

#include "diecast/Support/Arithmetic.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

struct DiecastError {
  std::string message;
  /// Marked, since another of Diecast's libraries may be asked to destroy it.
  bool isStatic = false;
};

const char *diecastErrorGetMessage(const DiecastError *error) {
  return error ? error->message.c_str() : "";
}

void diecastErrorDestroy(DiecastError *error) {
  if (error && !error->isStatic)
    delete error;
}

const char *diecastGetVersion() { return DIECAST_VERSION; }

namespace diecast::capi {

static_assert(int(DType::Bool) == DiecastBool && int(DType::I64) == DiecastI64);
/// From a signed integer's number to that of the unsigned one.
constexpr int unsignedOffset = DiecastU64 - DiecastI64;

DiecastError *guard(const std::function<void()> &work) noexcept {
  try {
    try {
      work();
      return nullptr;
    } catch (const std::bad_alloc &) {
      throw;
    } catch (const std::exception &error) {
      return new DiecastError{error.what()};
    }
  } catch (const std::bad_alloc &) {
    static DiecastError outOfMemory{"out of memory", true};
    return &outOfMemory;
  }
}

void checkGiven(const void *pointer, const char *what) {
  if (!pointer)
    throw Error(concat("expected ", what, ", found null"));
}

TensorView unwrap(const DiecastTensor &tensor) {
  checkGiven(tensor.name, "a tensor's name");
  auto fault = [&](const auto &...parts) {
    return Error(concat("tensor '", tensor.name, "': expected ", parts...));
  };
  if (tensor.dtype < 0 || tensor.dtype > DiecastU8)
    throw fault("a DiecastDType, found ", tensor.dtype);
  if (tensor.numAxes < 0 || (tensor.numAxes > 0 && !tensor.shape))
    throw fault("a shape, found none for ", tensor.numAxes, " axes");

  bool isUnsigned = tensor.dtype >= DiecastU64;
  auto type = DType(tensor.dtype - (isUnsigned ? unsignedOffset : 0));
  TensorView view{.name = tensor.name,
                  .element = {type, isUnsigned},
                  .shape = {tensor.shape, tensor.shape + tensor.numAxes},
                  .data = tensor.data};
  if (!countElements(view.shape))
    throw fault("a shape that fits in memory, found ", printShape(view.shape));
  if (view.getNumElements() > 0 &&
      (!tensor.data || uintptr_t(tensor.data) % getByteWidth(type)))
    throw fault("data at a multiple of ", getByteWidth(type), " bytes, found ",
                tensor.data ? "another address" : "null");
  return view;
}

std::vector<TensorView> unwrap(const DiecastTensor *tensors, int64_t count) {
  if (count < 0)
    throw Error(concat("expected a number of tensors, found ", count));
  if (count > 0)
    checkGiven(tensors, "tensors");
  std::vector<TensorView> views;
  views.reserve(count);
  for (const DiecastTensor &tensor : std::span(tensors, count))
    views.push_back(unwrap(tensor));
  return views;
}

DiecastTensor wrap(const TensorView &view) {
  return {.name = view.name.c_str(),
          .dtype = int(view.element.type) +
                   (view.element.isUnsigned ? unsignedOffset : 0),
          .numAxes = int32_t(view.shape.size()),
          .shape = view.shape.data(),
          .data = const_cast<void *>(view.data)};
}

} // namespace diecast::capi
