// The maxima of the groups that one thread's share of a tensor falls in.

#ifndef DIECAST_NUMERICS_MAXIMA_H
#define DIECAST_NUMERICS_MAXIMA_H

#include "diecast/Numerics/Format.h"

#include <span>

namespace diecast {

/// It holds only the rows of the grid of scales that it has met, so that many
/// threads need little more memory than one.
class Maxima {
public:
  /// As updateAmax. No call starts before the first one did.
  void add(const Encoding &encoding, int64_t first,
           std::span<const float> values);

  /// Raises `grid`, which holds the maxima from position `origin` on.
  void mergeInto(std::span<float> grid, int64_t origin = 0) const;

private:
  /// Where `maxima` start, among the tensor's elements and in its grid.
  int64_t firstElement = 0;
  int64_t firstScale = 0;
  std::vector<float> maxima;
};

} // namespace diecast

#endif // DIECAST_NUMERICS_MAXIMA_H
