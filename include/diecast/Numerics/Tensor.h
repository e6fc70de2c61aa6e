// Tensors in memory, and conversions between their element types.

#ifndef DIECAST_NUMERICS_TENSOR_H
#define DIECAST_NUMERICS_TENSOR_H

#include "diecast/Numerics/Encoding.h"

#include <span>
#include <string>
#include <vector>

namespace diecast {

/// The type of elements that come from outside, where integers have a sign.
struct ElementType {
  DType type = DType::F32;
  bool isUnsigned = false;

  /// As getName(DType), or `uint8` and the like.
  std::string getName() const;
  bool isFloat() const;

  /// True if `target` holds every value of this type, and both are floats or
  /// both are not. A signless integer also takes an unsigned one of its width.
  bool widensTo(DType target) const;
};

/// Dense row-major elements that something else owns, naturally aligned.
struct TensorView {
  std::string name;
  ElementType element;
  std::vector<int64_t> shape;
  const void *data = nullptr;

  int64_t getNumElements() const;
  int64_t getByteSize() const;
};

/// The dtype and shape that a plane has in files and in the C API, where E8M0
/// scales are unsigned bytes. It has no data.
TensorView viewPlane(std::string name, const Encoding &encoding, size_t plane);

/// Converts `count` elements exactly. Requires `from.widensTo(to)`.
void widen(ElementType from, const void *source, DType to, void *destination,
           int64_t count);

/// Reads values of a dtype that weights are encoded in, exactly.
void loadFloats(DType type, const void *source, std::span<float> values);

/// Rounds to a plain or fp8 type as arithmetic does: to nearest even, with
/// overflow to infinity where the type has one.
void storeFloats(std::span<const float> values, DType type, void *destination);

} // namespace diecast

#endif // DIECAST_NUMERICS_TENSOR_H
