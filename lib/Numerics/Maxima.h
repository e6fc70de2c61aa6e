// The maxima of the groups that one thread's share of a tensor falls in.

#ifndef DIECAST_LIB_NUMERICS_MAXIMA_H
#define DIECAST_LIB_NUMERICS_MAXIMA_H

#include "diecast/Numerics/Encoding.h"

#include <span>

namespace diecast {

/// It holds only the rows of the grid of scales that it has met, so that many
/// threads need little more memory than one.
class Maxima {
public:
  /// As updateAmax. No call starts before the first one did.
  void add(const Encoding &encoding, int64_t first,
           std::span<const float> values);

  /// Raises `grid`, which has a maximum for each of the tensor's groups.
  void mergeInto(std::span<float> grid) const;

private:
  /// Where `maxima` start, among the tensor's elements and in its grid.
  int64_t firstElement = 0;
  int64_t firstScale = 0;
  std::vector<float> maxima;
};

} // namespace diecast

#endif // DIECAST_LIB_NUMERICS_MAXIMA_H
