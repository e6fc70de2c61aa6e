// A block's mbarrier objects, and the copies that will signal them.

#include "Ptx/MemoryBarriers.h"

#include "Ptx/Block.h"
#include "Ptx/Message.h"

#include <cstring>

namespace diecast::simulator::ptx {

constexpr unsigned barrierBytes = 8;

void MemoryBarriers::initialise(Warp &warp, int lane, uint64_t address,
                                uint32_t count) {
  if (!count || count >> 20)
    failLane(lane, "expected a count from 1 to 2^20 - 1, found ", count);
  uint64_t opaque = count;
  block.shared.write(warp.getAccessor(lane, Via::Plain), address, barrierBytes,
                     reinterpret_cast<const std::byte *>(&opaque));
  auto [entry, isNew] = barriers.try_emplace(address);
  if (barriers.size() > maxMemoryBarriers)
    failLane(lane, "more than ", maxMemoryBarriers,
             " mbarriers are not simulated");
  Barrier &barrier = entry->second;
  barrier = {.isValid = true,
             .agent = isNew ? block.agents.getLoader(barriers.size() - 1)
                            : barrier.agent,
             .loads = barrier.loads,
             .expected = count,
             .pending = count,
             .released = Clock(block.agents.getCount())};
}

MemoryBarriers::Barrier &MemoryBarriers::get(Warp &warp, int lane,
                                             uint64_t address) {
  auto found = barriers.find(address);
  if (found == barriers.end() || !found->second.isValid)
    failLane(lane, "uninitialised mbarrier at offset ",
             int64_t(address - sharedBase),
             " of shared memory; expected mbarrier.init, and then a barrier");
  uint64_t opaque;
  std::memcpy(&opaque,
              block.shared.read(warp.getAccessor(lane, Via::Strong), address,
                                barrierBytes),
              barrierBytes);
  if (opaque != found->second.expected)
    failLane(lane, "the mbarrier at offset ", address - sharedBase,
             " of shared memory has been overwritten");
  return found->second;
}

void MemoryBarriers::update(Barrier &barrier) {
  if (barrier.pending || barrier.bytes)
    return;
  ++barrier.phase;
  barrier.pending = barrier.expected;
  barrier.completed = barrier.released;
  block.notify();
}

bool MemoryBarriers::completeOne() {
  Barrier *chosen = nullptr;
  int candidates = 0;
  for (auto &[address, barrier] : barriers)
    if (!barrier.signals.empty() && block.context.random() % ++candidates == 0)
      chosen = &barrier;
  if (!chosen)
    return false;
  Barrier::Signal signal = chosen->signals.front();
  chosen->signals.pop_front();
  chosen->released[signal.agent] =
      std::max(chosen->released[signal.agent], signal.time);
  chosen->bytes -= signal.bytes;
  chosen->pending -= signal.arrivals;
  update(*chosen);
  return true;
}

std::string MemoryBarriers::describe() const {
  std::string text;
  for (const auto &[address, barrier] : barriers)
    if (barrier.isValid)
      text += concat("\n  the mbarrier at offset ", address - sharedBase,
                     " is in phase ", barrier.phase, ", and lacks ",
                     barrier.pending, " of ", barrier.expected,
                     " arrivals and ", barrier.bytes, " bytes");
  return text;
}

} // namespace diecast::simulator::ptx
