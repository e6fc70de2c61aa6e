// A block of threads: what its warps share, and the turns that they take.

#include "Ptx/Block.h"

#include "Ptx/Message.h"

#include <algorithm>

namespace diecast::simulator::ptx {

using State = Warp::State;

Block::Block(Context &context)
    : context(context),
      threadCount(context.launch.block[0] * context.launch.block[1] *
                  context.launch.block[2]),
      agents{(threadCount + warpSize - 1) / warpSize * warpSize,
             context.code.target.capability >= 90},
      shared(context.code.staticSharedBytes +
             context.launch.dynamicSharedBytes),
      memoryBarriers(*this) {
  warps.reserve(agents.threads / warpSize);
  for (int warp = 0; warp < agents.threads / warpSize; ++warp)
    turns.push_back(&warps.emplace_back(*this, warp));
}

void Block::start(std::array<uint32_t, 3> newIndex) {
  index = newIndex;
  barriers = {};
  retired.clear();
  liveWarps = warps.size();
  fruitlessSpins = 0;
  shared.reset();
  memoryBarriers.reset();
  for (Warp &warp : warps)
    warp.start();
}

std::string Block::describe() const {
  return concat("kernel '", context.code.name, "', block ", index);
}

void Block::arrive(Warp &warp, uint32_t id, uint32_t threads, bool waits,
                   Mask votes) {
  if (id >= barrierCount)
    throw Fault(
        concat("expected a barrier below ", barrierCount, ", found ", id));
  if (threads % warpSize)
    throw Fault(concat("expected a multiple of 32 threads, found ", threads));
  Barrier &barrier = barriers[id];
  auto getCount = [&](uint32_t count) {
    return count ? count : agents.threads;
  };
  if (barrier.arrivedWarps && getCount(barrier.threads) != getCount(threads))
    throw Fault(concat(
        "expected barrier ", id, " to be for ", getCount(barrier.threads),
        " threads as in other warps, found ", getCount(threads)));
  barrier.threads = threads;
  ++barrier.arrivedWarps;
  barrier.voters += std::popcount(warp.live);
  barrier.votes += std::popcount(votes);
  warp.order.release(barrier.clock, warp.live);
  if (waits) {
    barrier.waiting |= 1u << warp.index;
    warp.stopAtBarrier();
  }
  releaseIfComplete(barrier);
}

void Block::releaseIfComplete(Barrier &barrier) {
  if (!barrier.arrivedWarps ||
      barrier.arrivedWarps <
          (barrier.threads ? barrier.threads / warpSize : liveWarps))
    return;
  if (!barrier.threads)
    join(barrier.clock, retired);
  forEachLane(barrier.waiting, [&](int waiter) {
    Warp &warp = warps[waiter];
    warp.order.acquire(barrier.clock);
    if (uint8_t reduction = warp.barrier->mode.variant)
      warp.set(warp.barrier->rows[0], warp.live, [&](int) -> uint32_t {
        return reduction == Count ? barrier.votes
               : reduction == All ? barrier.votes == barrier.voters
                                  : barrier.votes != 0;
      });
    warp.barrier = nullptr;
  });
  barrier.clock.clear();
  barrier = {.clock = std::move(barrier.clock)};
}

void Block::retire(Warp &warp) {
  context.hasProgressed = true;
  if (!--liveWarps)
    return;
  warp.order.release(retired, allLanes);
  for (Barrier &barrier : barriers)
    releaseIfComplete(barrier);
}

void Block::notify() {
  context.hasProgressed = true;
  fruitlessSpins = 0;
  for (Warp &warp : warps)
    warp.wake(State::Spinning);
}

bool Block::isAnyIn(State state) const {
  return std::ranges::any_of(
      warps, [&](const Warp &warp) { return warp.isIn(state); });
}

int Block::runRound() {
  // std::shuffle would differ between standard libraries.
  for (size_t i = turns.size(); i > 1; --i)
    std::swap(turns[i - 1], turns[context.random() % i]);
  int count = 0;
  for (Warp *warp : turns) {
    if (!warp->isDone())
      count += warp->run(256 + context.random() % 4096);
    if (context.random() % 4 == 0)
      memoryBarriers.completeOne();
  }
  context.counters.instructions += count;
  return count;
}

Grid::Progress Block::advance() {
  constexpr int budget = 50000;
  // A failed test of an mbarrier need not be part of a loop that only spins.
  constexpr int patience = 256;
  for (Warp &warp : warps)
    warp.wake(State::Asleep);
  for (int count = 0; count < budget;) {
    int ran = runRound();
    count += ran;
    if (!liveWarps)
      return Grid::Progress::Done;
    if (ran || memoryBarriers.completeOne() || isAnyIn(State::Ready))
      continue;
    if (isAnyIn(State::Asleep))
      return Grid::Progress::Waiting;
    if (!isAnyIn(State::Spinning) || ++fruitlessSpins > patience)
      failDeadlock();
    for (Warp &warp : warps)
      warp.wake(State::Spinning);
  }
  return Grid::Progress::Running;
}

void Block::failDeadlock() const {
  std::string text = describe() + ": deadlock";
  for (const Warp &warp : warps)
    text += warp.describeWait();
  throw Fault(text + memoryBarriers.describe());
}

} // namespace diecast::simulator::ptx
