// A range of indices, and the ways of cutting it up.

#ifndef DIECAST_KERNELS_RANGE_H
#define DIECAST_KERNELS_RANGE_H

#include "diecast/Support/Arithmetic.h"

namespace diecast::cpu {

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  bool empty() const { return end <= begin; }

  /// Up to `size` indices from `first` on; empty past the end.
  Range slice(int64_t first, int64_t size) const {
    return {std::min(first, end), std::min(first + size, end)};
  }

  /// One of `parts` nearly equal shares, cut at multiples of `unit`.
  Range share(int64_t part, int64_t parts, int64_t unit) const {
    int64_t units = divideUp(size(), unit);
    int64_t first = units * part / parts;
    return slice(begin + first * unit,
                 (units * (part + 1) / parts - first) * unit);
  }

  /// Calls `visit` on consecutive slices.
  template <typename Visit> void forEach(int64_t size, Visit visit) const {
    for (int64_t first = begin; first < end; first += size)
      visit(slice(first, size));
  }
};

} // namespace diecast::cpu

#endif // DIECAST_KERNELS_RANGE_H
