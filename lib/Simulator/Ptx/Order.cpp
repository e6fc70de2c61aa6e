// Happens-before within a block, as vector clocks.

#include "Ptx/Order.h"

namespace diecast::simulator::ptx {

void join(Clock &into, const Clock &other) {
  into.resize(std::max(into.size(), other.size()));
  for (size_t i = 0, end = other.size(); i < end; ++i)
    into[i] = std::max(into[i], other[i]);
}

/// Raises the times of the lanes in `mask`.
static void raise(Time *__restrict times, const Lanes<Time> &to, Mask mask) {
  for (int lane = 0; lane < warpSize; ++lane)
    times[lane] = std::max(times[lane], to[lane] & -Time(mask >> lane & 1));
}

static Lanes<Time> splat(Time time) {
  Lanes<Time> times;
  times.fill(time);
  return times;
}

void Groups::reset() {
  waited = {};
  issued = 0;
  for (std::vector<Time> &ends : committed)
    ends.clear();
}

void Groups::commit(Mask mask) {
  forEachLane(mask, [&](int lane) { committed[lane].push_back(issued); });
}

Time Groups::getEnd(int lane, size_t pending) const {
  const std::vector<Time> &ends = committed[lane];
  return ends.size() > pending ? ends[ends.size() - pending - 1] : 0;
}

void Groups::wait(Mask mask, size_t pending) {
  forEachLane(mask, [&](int lane) {
    waited[lane] = std::max(waited[lane], getEnd(lane, pending));
  });
}

void WarpOrder::reset() {
  now = 1;
  known.assign(agents.getCount(), 0);
  copies.reset();
  stores.reset();
}

void WarpOrder::publish(Clock &into, Mask mask) {
  raise(&into[firstThread], splat(now++), mask);
  if (copies.getIssued())
    raise(&into[agents.getCopier(firstThread)], copies.waited, mask);
  if (stores.getIssued())
    raise(&into[agents.getStorer(firstThread)], stores.waited, mask);
}

void WarpOrder::release(Clock &into, Mask mask) {
  join(into, known);
  publish(into, mask);
}

void WarpOrder::fenceProxy(Mask mask) {
  Time *fenced = &known[agents.getFenced(0)];
  for (int thread = 0; thread < agents.threads; ++thread)
    fenced[thread] = std::max(fenced[thread], known[thread]);
  raise(fenced + firstThread, splat(now++), mask);
}

} // namespace diecast::simulator::ptx
