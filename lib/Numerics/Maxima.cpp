// The maxima of the groups that one thread's share of a tensor falls in.

#include "Maxima.h"

#include "diecast/Numerics/Codec.h"
#include "diecast/Support/Arithmetic.h"

namespace diecast {

void Maxima::add(const Encoding &encoding, int64_t first,
                 std::span<const float> values) {
  PlaneLayout scales = encoding.getPlane(scalePlane);
  int64_t band = scales.bandRows * encoding.getNumColumns();
  if (maxima.empty()) {
    firstElement = first / band * band;
    firstScale = first / band * scales.columns;
  }
  first -= firstElement;
  maxima.resize(
      std::max(std::ssize(maxima),
               divideUp(first + std::ssize(values), band) * scales.columns));
  updateAmax(encoding, first, values, maxima.data());
}

void Maxima::mergeInto(std::span<float> grid) const {
  for (size_t i = 0; i < maxima.size(); ++i) {
    float &largest = grid[firstScale + i];
    largest = std::max(largest, maxima[i]);
  }
}

} // namespace diecast
