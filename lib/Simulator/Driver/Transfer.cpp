// Copies and fills memory, and finds the races in doing so.

#include "Driver/Transfer.h"

#include "Driver/Error.h"

#include <algorithm>
#include <cstring>

namespace diecast::simulator {

void Transfer::checkSettled(const Range &range, const char *access) const {
  if (auto byte = range.find(ByteState::InFlight))
    throw Fault(join(describe(), " ", access, " ", *byte,
                     ", which a copy on another stream has in flight; order "
                     "the two with an event"));
}

void Transfer::checkSource() const {
  if (!source.allocation)
    return;
  checkSettled(source, "reads");
  if (!destination.allocation->isOnHost())
    return;
  if (auto byte = source.find(ByteState::Uninitialised))
    throw Fault(
        join("a copy to the host reads ", *byte, ", which is uninitialised"));
}

bool Transfer::release() {
  checkSource();
  checkSettled(destination, "writes");
  destination.setStates(ByteState::InFlight);
  return true;
}

void Transfer::drop() {
  // So that the host can still look at whatever is there.
  if (!destination.allocation->isFreed())
    destination.setStates(ByteState::Written);
}

Copy::Copy(Range to, Range from, Counters::Links &links) : links(links) {
  requireValue(!to.overlaps(from), "expected a source and a destination that ",
               "do not overlap, found that they do, in ", to.allocation->name);
  destination = std::move(to);
  source = std::move(from);
}

void Copy::land() {
  checkSource();
  std::ranges::copy(source.getData(), destination.getData().begin());
  std::ranges::copy(source.getStates(), destination.getStates().begin());
  const Allocation &from = *source.allocation, &to = *destination.allocation;
  if (!from.isOnHost() && !to.isOnHost())
    links[{from.device, to.device}] += source.size;
}

Fill::Fill(Range to, uint32_t value, size_t width)
    : value(value), width(width) {
  requireValue(to.offset % width == 0, "expected an address aligned to ", width,
               " bytes, found byte ", to.offset, " of ", to.allocation->name);
  destination = std::move(to);
}

void Fill::land() {
  std::span<std::byte> data = destination.getData();
  for (size_t i = 0; i < data.size(); i += width)
    std::memcpy(&data[i], &value, width);
  destination.setStates(ByteState::Written);
}

Operation::Progress FlagWrite::advance() {
  checkSettled(destination, "writes");
  land();
  return Progress::Done;
}

} // namespace diecast::simulator
