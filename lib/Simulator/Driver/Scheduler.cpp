// Chooses what runs next: kernels first, then transfers, then the clock.

#include "Driver/Scheduler.h"

#include "Driver/Error.h"

#include <algorithm>
#include <set>

namespace diecast::simulator {

static bool areReached(const std::vector<Mark> &marks) {
  return std::ranges::all_of(marks, &Mark::isReached);
}

static bool conflict(const Operation &first, const Operation &second) {
  return first.destination.overlaps(second.destination) ||
         first.destination.overlaps(second.source) ||
         first.source.overlaps(second.destination);
}

/// Bytes' states tell only of the copies that write them.
static void checkReaders(const Operation &writer,
                         const std::vector<std::shared_ptr<Stream>> &streams) {
  for (const auto &stream : streams)
    for (size_t i = 0; i < stream->released; ++i)
      if (stream->queue[i]->source.overlaps(writer.destination))
        throw Fault(join(writer.describe(), " writes bytes of ",
                         writer.destination.allocation->name,
                         " that a copy in flight on another stream reads; "
                         "order the two with an event"));
}

/// Releases the operations that only transfers hold back, since those could
/// finish at any moment. One that touches an earlier one's bytes has to wait,
/// or it would seem to race with it.
static void releaseAhead(Stream &stream,
                         const std::vector<std::shared_ptr<Stream>> &streams) {
  while (!stream.isHeld && stream.released < stream.queue.size()) {
    auto next = stream.queue.begin() + stream.released;
    if (!areReached((*next)->after) ||
        std::any_of(stream.queue.begin(), next, [&](const auto &earlier) {
          return conflict(*earlier, **next);
        }))
      return;
    checkReaders(**next, streams);
    stream.isHeld = !(*next)->release();
    ++stream.released;
  }
}

/// Adds the streams whose first operation must finish before `marks`.
static void collectNeeded(const std::vector<Mark> &marks,
                          std::set<const Stream *> &needed) {
  for (const Mark &mark : marks)
    if (!mark.isReached() && needed.insert(mark.stream.get()).second)
      collectNeeded(mark.stream->queue.front()->after, needed);
}

void Scheduler::enqueue(const std::shared_ptr<Stream> &stream,
                        std::unique_ptr<Operation> operation) {
  if (stream->queue.empty())
    streams.push_back(stream);
  stream->queue.push_back(std::move(operation));
}

std::vector<Mark> Scheduler::markEnds(int device, bool onlyBlocking) const {
  std::vector<Mark> marks;
  for (const auto &stream : streams)
    if (stream->device == device && (stream->isBlocking || !onlyBlocking))
      marks.push_back(markEnd(stream));
  return marks;
}

bool Scheduler::poll(const std::vector<Mark> &goal) {
  // Another process takes real time, so a kernel's time-out must too.
  if (blockedSince)
    time += std::chrono::nanoseconds(Clock::now() - *blockedSince).count();
  blockedSince.reset();
  wake(Progress::Blocked);
  wake(Progress::Waiting);
  Clock::time_point pause = Clock::now() + std::chrono::milliseconds(250);
  try {
    while (!areReached(goal)) {
      if (Clock::now() > pause)
        return false;
      if (!step(goal)) {
        blockedSince = Clock::now();
        return false;
      }
    }
  } catch (...) {
    dropAll();
    throw;
  }
  return true;
}

void Scheduler::wait(const std::vector<Mark> &goal) {
  Clock::time_point start = Clock::now();
  while (!poll(goal)) {
    if (!blockedSince)
      start = Clock::now();
    if (Clock::now() - start > patience) {
      std::string text =
          describeDeadlock(join("another process has not arrived in ",
                                patience.count(), " s"))
              .what();
      dropAll();
      throw Fault(text);
    }
    pauseCall();
  }
}

bool Scheduler::step(const std::vector<Mark> &goal) {
  for (const auto &stream : streams)
    releaseAhead(*stream, streams);
  std::vector<Stream *> running = findStreams(Progress::Running);
  std::vector<Stream *> landable = findStreams(Progress::Landable);
  if (serializes && !findStreams(Progress::Waiting).empty())
    landable.clear();
  constexpr uint64_t stepsPerEarlyLanding = 4;
  if (!landable.empty() &&
      (running.empty() || (seed && random() % stepsPerEarlyLanding == 0)))
    land(landable, goal);
  else if (!running.empty())
    advance(choose(running));
  else if (!findStreams(Progress::Blocked).empty())
    return false;
  else
    jumpAhead();
  return true;
}

std::vector<Stream *> Scheduler::findStreams(Progress progress) const {
  std::vector<Stream *> found;
  for (const auto &stream : streams)
    if (stream->released && stream->progress == progress)
      found.push_back(stream.get());
  return found;
}

Stream &Scheduler::choose(const std::vector<Stream *> &choices) {
  return *choices[random() % choices.size()];
}

void Scheduler::advance(Stream &stream) {
  // Slowly: a transfer can be held back for the whole of another kernel, and
  // that must not use up the time-out of a kernel that waits for it.
  ++time;
  stream.progress = stream.queue.front()->advance();
  if (stream.progress == Progress::Done) {
    finishFirst(stream);
  } else if (stream.progress == Progress::Running) {
    idleJumps = 0;
    wake(Progress::Waiting);
  }
}

void Scheduler::land(const std::vector<Stream *> &landable,
                     const std::vector<Mark> &goal) {
  // What the host does not wait for stays in flight, if it can.
  std::set<const Stream *> needed;
  collectNeeded(goal, needed);
  std::vector<Stream *> choices = landable;
  if (!seed)
    std::erase_if(choices, [&](Stream *each) { return !needed.count(each); });
  Stream &stream = choose(choices.empty() ? landable : choices);
  stream.queue.front()->land();
  finishFirst(stream);
}

void Scheduler::finishFirst(Stream &stream) {
  stream.queue.pop_front();
  ++stream.finished;
  if (--stream.released == 0)
    stream.isHeld = false;
  stream.progress = Progress::Running;
  std::erase_if(streams, [](const auto &each) { return each->queue.empty(); });
  jumps = idleJumps = 0;
  wake(Progress::Waiting);
}

void Scheduler::wake(Progress progress) {
  for (const auto &stream : streams)
    if (stream->progress == progress)
      stream->progress = Progress::Running;
}

void Scheduler::jumpAhead() {
  // Jumps grow from a microsecond to 18 minutes. Blocks that time out one
  // after the other need many, but do something in between.
  constexpr int64_t firstShift = 10, lastShift = 40;
  constexpr int64_t mostIdleJumps = 256, mostJumps = 1 << 16;
  if (++idleJumps > mostIdleJumps || ++jumps > mostJumps)
    throw describeDeadlock("nothing is left that could end the wait");
  time += uint64_t(1) << std::min(firstShift + jumps, lastShift);
  wake(Progress::Waiting);
}

Fault Scheduler::describeDeadlock(const std::string &reason) const {
  std::string text = "deadlock: " + reason;
  for (const auto &stream : streams)
    text += join("; a stream of device ", stream->device, " is at ",
                 stream->queue.front()->describe());
  return Fault(text);
}

void Scheduler::dropAll() {
  for (const auto &stream : streams) {
    for (size_t i = 0; i < stream->released; ++i)
      stream->queue[i]->drop();
    *stream = {.device = stream->device,
               .isBlocking = stream->isBlocking,
               .finished = markEnd(stream).position};
  }
  streams.clear();
  jumps = idleJumps = 0;
}

} // namespace diecast::simulator
