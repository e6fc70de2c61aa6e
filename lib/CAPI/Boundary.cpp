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

constexpr std::pair<DiecastDType, ElementType> dtypes[] = {
    {DiecastF32, {DType::F32}},
    {DiecastBF16, {DType::BF16}},
    {DiecastF16, {DType::F16}},
    {DiecastE4M3, {DType::E4M3}},
    {DiecastE5M2, {DType::E5M2}},
    {DiecastE4M3FNUZ, {DType::E4M3FNUZ}},
    {DiecastF64, {DType::F64}},
    {DiecastI64, {DType::I64}},
    {DiecastI32, {DType::I32}},
    {DiecastI16, {DType::I16}},
    {DiecastI8, {DType::I8}},
    {DiecastBool, {DType::Bool}},
    {DiecastU64, {DType::I64, /*isUnsigned=*/true}},
    {DiecastU32, {DType::I32, /*isUnsigned=*/true}},
    {DiecastU16, {DType::I16, /*isUnsigned=*/true}},
    {DiecastU8, {DType::I8, /*isUnsigned=*/true}},
};

static std::optional<ElementType> findElementType(int32_t dtype) {
  for (auto [number, element] : dtypes)
    if (int32_t(number) == dtype)
      return element;
  return std::nullopt;
}

static DiecastDType getNumber(ElementType wanted) {
  for (auto [number, element] : dtypes)
    if (element.type == wanted.type && element.isUnsigned == wanted.isUnsigned)
      return number;
  throw Error(concat("the C API has no dtype for ", wanted.getName()));
}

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

DType getFloatType(int32_t type, const char *what) {
  if (type == DiecastF32)
    return DType::F32;
  if (type == DiecastBF16)
    return DType::BF16;
  if (type == DiecastF16)
    return DType::F16;
  throw Error(concat("expected DiecastF32, DiecastBF16 or DiecastF16 for the ",
                     what, ", found ", type));
}

Format getFormat(const char *text) {
  std::string name = toString(text);
  std::vector<std::string> known;
  for (Format format : Format::getAll())
    known.push_back(format.getName());
  if (std::optional<Format> format = Format::parse(name);
      format && !format->isExact())
    return *format;
  throw Error(
      concat("unknown format '", name, "'; use one of ", printNames(known)));
}

ElementType getElementType(int32_t dtype) {
  if (std::optional<ElementType> element = findElementType(dtype))
    return *element;
  throw Error(concat("expected a DiecastDType, found ", dtype));
}

TensorView unwrap(const DiecastTensor &tensor) {
  checkGiven(tensor.name, "a tensor's name");
  auto fault = [&](const auto &...parts) {
    return Error(concat("tensor '", tensor.name, "': expected ", parts...));
  };
  std::optional<ElementType> element = findElementType(tensor.dtype);
  if (!element)
    throw fault("a DiecastDType, found ", tensor.dtype);
  if (tensor.numAxes < 0 || (tensor.numAxes > 0 && !tensor.shape))
    throw fault("a shape, found none for ", tensor.numAxes, " axes");

  DType type = element->type;
  TensorView view{.name = tensor.name,
                  .element = *element,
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
          .dtype = getNumber(view.element),
          .numAxes = int32_t(view.shape.size()),
          .shape = view.shape.data(),
          .data = const_cast<void *>(view.data)};
}

} // namespace diecast::capi
