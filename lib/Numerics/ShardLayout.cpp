// Splits parameters by rows, and packs one rank's rows into a buffer.

#include "diecast/Numerics/ShardLayout.h"

#include "diecast/Support/Arithmetic.h"

#include <numeric>
#include <utility>

namespace diecast {

int64_t ShardLayout::Slot::getFirstRow(int64_t rank) const {
  return std::min(rank * rowsPerRank, rows);
}

int64_t ShardLayout::Slot::getNumRows(int64_t rank) const {
  return getFirstRow(rank + 1) - getFirstRow(rank);
}

bool ShardLayout::scalesSpanRows(const Encoding &encoding) {
  return encoding.format.isScaled() &&
         (encoding.group.empty() || encoding.group[0] >= encoding.shape[0]);
}

int64_t ShardLayout::getRowStep(const Encoding &encoding) {
  return encoding.format.isScaled() && !scalesSpanRows(encoding)
             ? encoding.group[0]
             : 1;
}

ShardLayout::ShardLayout(std::span<const Encoding> parameters, int64_t ranks,
                         int64_t slotAlignment)
    : ShardLayout(parameters, std::vector<int64_t>(parameters.size(), 1), ranks,
                  slotAlignment) {}

ShardLayout::ShardLayout(std::span<const Encoding> parameters,
                         std::span<const int64_t> rowSteps, int64_t ranks,
                         int64_t slotAlignment) {
  auto reserve = [&](int64_t bytes) {
    return std::exchange(stride, stride + roundUp(bytes, slotAlignment));
  };
  for (const Encoding &encoding : parameters) {
    int64_t step = std::lcm(rowSteps[slots.size()], getRowStep(encoding));
    Slot &slot = slots.emplace_back();
    slot.rows = encoding.getNumRows();
    slot.rowsPerRank =
        roundUp(std::max<int64_t>(divideUp(slot.rows, ranks), 1), step);
    slot.sharesScales = scalesSpanRows(encoding);
    slot.scalesPerRank = encoding.getNumScales();
    if (encoding.format.isScaled() && !slot.sharesScales) {
      int64_t height = encoding.group[0];
      slot.scalesPerRank = slot.scalesPerRank / divideUp(slot.rows, height) *
                           (slot.rowsPerRank / height);
    }
    slot.dataOffset = reserve(slot.getNumRows(0) * encoding.getNumColumns() *
                              getByteWidth(encoding.format.element));
    slot.scaleOffset =
        reserve(slot.scalesPerRank * encoding.format.getScaleBytes());
  }
}

} // namespace diecast
