// Conversions between element types.

#include "diecast/Numerics/Tensor.h"

#include "diecast/Numerics/Avx2.h"
#include "diecast/Numerics/BitPatterns.h"
#include "diecast/Support/Arithmetic.h"

#include <bit>
#include <cstring>

namespace diecast {

std::string ElementType::getName() const {
  return std::string(isUnsigned ? "u" : "").append(diecast::getName(type));
}

bool ElementType::isFloat() const {
  return getRow(type).kind == DTypeRow::Kind::Float;
}

bool ElementType::widensTo(DType target) const {
  if (type == target)
    return true;
  if (isFloat() != ElementType{target}.isFloat() || target == DType::Bool)
    return false;
  return type == DType::Bool || getBitWidth(target) > getBitWidth(type);
}

int64_t TensorView::getNumElements() const {
  return countElements(shape).value_or(0);
}

int64_t TensorView::getByteSize() const {
  return countBytes(element.type, getNumElements());
}

TensorView viewPlane(std::string name, const Encoding &encoding, size_t plane) {
  ElementType element{encoding.format.getPlane(plane).type};
  // Each convention for checkpoints has its own way to pack these.
  if (getBitWidth(element.type) < 8)
    refuseDType(element.type, "make a tensor of");
  if (element.type == DType::E8M0)
    element = {DType::I8, /*isUnsigned=*/true};
  return {std::move(name), element, encoding.getPlaneShape(plane)};
}

static void widenInteger(ElementType from, const std::byte *source, DType to,
                         std::byte *destination) {
  static_assert(std::endian::native == std::endian::little);
  int64_t value = 0;
  std::memcpy(&value, source, getByteWidth(from.type));
  int64_t unused = 64 - 8 * getByteWidth(from.type);
  if (from.type == DType::Bool)
    value = value != 0;
  else if (!from.isUnsigned)
    value = value << unused >> unused;
  std::memcpy(destination, &value, getByteWidth(to));
}

static void widenFloat(ElementType from, const std::byte *source, DType to,
                       std::byte *destination) {
  float value = 0;
  loadFloats(from.type, source, {&value, 1});
  if (to == DType::F64)
    *reinterpret_cast<double *>(destination) = value;
  else
    storeFloats({&value, 1}, to, destination);
}

void widen(ElementType from, const void *source, DType to, void *destination,
           int64_t count) {
  const auto *in = static_cast<const std::byte *>(source);
  auto *out = static_cast<std::byte *>(destination);
  int64_t inWidth = getByteWidth(from.type), outWidth = getByteWidth(to);
  // Generated code counts on a Bool being 0 or 1, so those are not copied.
  if (from.type == to && to != DType::Bool) {
    std::copy_n(in, count * inWidth, out);
    return;
  }
  auto convert = from.isFloat() ? widenFloat : widenInteger;
  for (int64_t i = 0; i < count; ++i)
    convert(from, in + i * inWidth, to, out + i * outWidth);
}

void loadFloats(DType type, const void *source, std::span<float> values) {
  size_t done = 0;
#ifdef __x86_64__
  if (type == DType::E4M3 && usesAvx2())
    done = loadE4M3Blocks(static_cast<const uint8_t *>(source), values);
#endif
  withBitPatterns(type, [=]<typename Bits>(Bits) {
    const auto *codes = static_cast<const typename Bits::Code *>(source);
    runVectorised([=] {
      for (size_t i = done; i < values.size(); ++i)
        values[i] = Bits::decode(codes[i]);
    });
  });
}

void storeFloats(std::span<const float> values, DType type, void *destination) {
  withBitPatterns(type, [=]<typename Bits>(Bits) {
    auto *codes = static_cast<typename Bits::Code *>(destination);
    runVectorised([=] {
      for (size_t i = 0; i < values.size(); ++i)
        codes[i] = Bits::encode(values[i], /*saturate=*/false);
    });
  });
}

} // namespace diecast
