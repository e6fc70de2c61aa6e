// Arithmetic on sizes.

#ifndef DIECAST_SUPPORT_ARITHMETIC_H
#define DIECAST_SUPPORT_ARITHMETIC_H

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>

namespace diecast {

/// No tensor has more elements. It leaves room to turn a count into bytes, and
/// to add a few of those, without overflow.
constexpr int64_t maxElements = int64_t(1) << 48;

/// For a non-negative `value` and a positive `divisor`.
constexpr int64_t divideUp(int64_t value, int64_t divisor) {
  return value / divisor + (value % divisor != 0);
}

constexpr int64_t roundUp(int64_t value, int64_t multiple) {
  return divideUp(value, multiple) * multiple;
}

/// The product of extents that are not yet trusted. Empty if one is negative,
/// or if those that are not zero multiply to more than maxElements.
inline std::optional<int64_t> countElements(std::span<const int64_t> shape) {
  int64_t product = 1;
  bool empty = false;
  for (int64_t extent : shape) {
    if (extent < 0 || extent > maxElements / product)
      return std::nullopt;
    product *= std::max<int64_t>(extent, 1);
    empty |= extent == 0;
  }
  return empty ? 0 : product;
}

} // namespace diecast

#endif // DIECAST_SUPPORT_ARITHMETIC_H
