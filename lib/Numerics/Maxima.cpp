// The maxima of the groups that one thread's share of a tensor falls in.

#include "diecast/Numerics/Maxima.h"

#include "diecast/Numerics/Codec.h"
#include "diecast/Support/Arithmetic.h"

namespace diecast {

void Maxima::add(const Encoding &encoding, int64_t first,
                 std::span<const float> values) {
  // A band is the rows that share a row of the grid.
  int64_t bandRows = encoding.group.empty() ? 1 : encoding.group[0];
  int64_t band = bandRows * encoding.getNumColumns();
  int64_t scalesPerBand =
      encoding.getNumScales() / divideUp(encoding.getNumRows(), bandRows);
  if (maxima.empty()) {
    firstElement = first / band * band;
    firstScale = first / band * scalesPerBand;
  }
  first -= firstElement;
  maxima.resize(
      std::max(std::ssize(maxima),
               divideUp(first + std::ssize(values), band) * scalesPerBand));
  updateAmax(encoding, first, values, maxima.data());
}

void Maxima::mergeInto(std::span<float> grid, int64_t origin) const {
  for (size_t i = 0; i < maxima.size(); ++i) {
    float &largest = grid[firstScale - origin + i];
    largest = std::max(largest, maxima[i]);
  }
}

} // namespace diecast
