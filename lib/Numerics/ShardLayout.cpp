// Splits parameters by rows, and packs one rank's rows into a buffer.

#include "diecast/Numerics/ShardLayout.h"

#include "diecast/Support/Arithmetic.h"

#include <numeric>

namespace diecast {

int64_t ShardLayout::Slot::getFirstRow(int64_t rank) const {
  return std::min(rank * rowsPerRank, rows);
}

int64_t ShardLayout::Slot::getNumRows(int64_t rank) const {
  return getFirstRow(rank + 1) - getFirstRow(rank);
}

Stretch ShardLayout::Slot::getStretch(size_t plane, int64_t rank) const {
  const PlaneLayout &layout = planes[plane];
  return layout.spansRows
             ? layout.getEntries(0, layout.getNumEntries())
             : layout.getForRows(getFirstRow(rank), getNumRows(rank));
}

int64_t ShardLayout::getRowStep(const Encoding &encoding) {
  int64_t step = 1;
  for (const PlaneLayout &plane : encoding.getPlanes())
    if (!plane.spansRows)
      step = std::lcm(step, plane.bandRows);
  return step;
}

/// The room that every rank has for a plane. Codes have what the first rank
/// needs, and other planes what `rowsPerRank` would, even if there are fewer.
static int64_t getRoom(const ShardLayout::Slot &slot, size_t plane) {
  const PlaneLayout &layout = slot.planes[plane];
  return plane == codesPlane || layout.spansRows
             ? slot.getStretch(plane, 0).bytes
             : layout.getForRows(0, slot.rowsPerRank).bytes;
}

ShardLayout::ShardLayout(std::span<const Encoding> parameters, int64_t ranks,
                         int64_t slotAlignment)
    : ShardLayout(parameters, std::vector<int64_t>(parameters.size(), 1), ranks,
                  slotAlignment) {}

ShardLayout::ShardLayout(std::span<const Encoding> parameters,
                         std::span<const int64_t> rowSteps, int64_t ranks,
                         int64_t slotAlignment) {
  for (const Encoding &encoding : parameters) {
    int64_t step = std::lcm(rowSteps[slots.size()], getRowStep(encoding));
    Slot &slot = slots.emplace_back();
    slot.rows = encoding.getNumRows();
    slot.rowsPerRank =
        roundUp(std::max<int64_t>(divideUp(slot.rows, ranks), 1), step);
    slot.planes = encoding.getPlanes();
    slot.offsets = {stride};
    for (size_t plane = 0; plane < slot.planes.size(); ++plane) {
      stride += roundUp(getRoom(slot, plane), slotAlignment);
      slot.offsets.push_back(stride);
    }
  }
}

} // namespace diecast
