// 32 threads: their registers, and the paths that they take.

#include "Ptx/Warp.h"

#include "Ptx/Block.h"
#include "Ptx/Message.h"

#include <algorithm>

namespace diecast::simulator::ptx {

Warp::Warp(Block &block, int index)
    : block(block), index(index), order(block.agents, index),
      code(block.context.code) {
  AlignedRow unset;
  unset.fill(unsetValue);
  rows.assign(code.rowCount, unset);
  for (auto [row, value] : code.constants)
    rows[row].fill(value);
  local.resize(size_t(code.localBytes) * warpSize);
}

void Warp::start() {
  for (const SpecialRegister &special : code.specials)
    set(special.row, allLanes, [&](int lane) {
      return special.get(block.getPlace(order.firstThread + lane),
                         special.axis);
    });
  live =
      allLanes >> std::max(0, order.firstThread + warpSize - block.threadCount);
  parked = {{.lanes = live}};
  localStates.assign(local.size(), ByteState::Uninitialised);
  polls.clear();
  order.reset();
  watch.reset();
}

void Warp::blend(Row row, Mask mask, const Lanes<uint32_t> &values) {
  Lanes<uint32_t> blended;
  for (int lane = 0; lane < warpSize; ++lane) {
    uint32_t chosen = -(mask >> lane & 1);
    blended[lane] = (values[lane] & chosen) | (rows[row][lane] & ~chosen);
  }
  rows[row] = blended;
}

bool Warp::isIn(State state) const {
  return !barrier && std::ranges::count(parked, state, &Path::state);
}

void Warp::wake(State state) {
  for (Path &each : parked)
    if (each.state == state)
      each.state = State::Ready;
}

void Warp::park(const Path &added) {
  if (added.lanes)
    parked.push_back(added);
}

/// Takes up the ready path that is furthest behind, with all that have reached
/// the same instruction: this is what brings lanes together again.
bool Warp::resume() {
  path = {.next = stop = UINT32_MAX};
  for (const Path &each : parked)
    if (each.state == State::Ready)
      path.next = std::min(path.next, each.next);
  std::erase_if(parked, [&](const Path &each) {
    if (each.next == path.next && each.state <= State::Gathering) {
      path.lanes |= each.lanes;
      if (each.failedWait)
        path.failedWait = each.failedWait;
      return true;
    }
    if (each.state == State::Ready)
      stop = std::min(stop, each.next);
    return false;
  });
  return path.lanes;
}

Mask Warp::getMembers(const Instruction &instruction, Mask mask) const {
  Mask members = 0;
  for (int lane = 0; lane < warpSize; ++lane)
    members |= rows[instruction.members][lane] & -(mask >> lane & 1);
  return members & live;
}

/// Lets lanes pass that wait for each other at different barrier instructions.
bool Warp::meetAcrossPaths() {
  for (const Path &first : parked) {
    current = &code.instructions[first.next];
    if (first.state != State::Gathering ||
        current->role != Instruction::Role::Barrier)
      continue;
    Mask members = getMembers(*current, first.lanes);
    auto isPartner = [&](const Path &other) {
      const Instruction &theirs = code.instructions[other.next];
      return other.state == State::Gathering && theirs.run == current->run &&
             theirs.rows == current->rows &&
             getMembers(theirs, other.lanes) == members;
    };
    Mask present = 0;
    for (const Path &other : parked)
      present |= isPartner(other) ? other.lanes : 0;
    if (present != members)
      continue;
    for (Path &other : parked)
      if (isPartner(other))
        other = {other.next + 1, other.lanes};
    order.synchronise(members);
    current->run(*this, *current, members);
    return true;
  }
  return false;
}

/// Whether the current `.sync` instruction has all its lanes.
bool Warp::gather(Mask mask) {
  Mask members = getMembers(*current, mask);
  if (members & ~path.lanes)
    return false;
  if (members != mask)
    failLane(getFirstLane(members ^ mask), "expected the lanes ", Hex{members},
             " to run this together, found ", Hex{mask});
  order.synchronise(mask);
  return true;
}

int Warp::runPath(int budget) {
  const Instruction *instructions = code.instructions.data();
  int count = 0;
  do {
    const Instruction &instruction = instructions[path.next];
    current = &instruction;
    Mask mask = path.lanes;
    if (instruction.guard)
      mask &= getMask(instruction.guard, instruction.isGuardNegated);
    if (mask && instruction.members && !gather(mask)) {
      // Staying ready lets `resume` join these lanes to those already here.
      if (!std::ranges::any_of(parked, [&](const Path &other) {
            return other.next == path.next && other.state == State::Gathering;
          }))
        path.state = State::Gathering;
      break;
    }
    ++path.next;
    ++count;
    if (!mask)
      continue;
    if (instruction.isWatched)
      watch.check(instruction, code.rowCount, getFirstLane(mask));
    instruction.run(*this, instruction, mask);
  } while (path.next < stop && count < budget);
  park(path);
  return count;
}

int Warp::run(int budget) {
  auto locate = [&](int lane, const Fault &fault) {
    return Fault(
        concat(block.describe(), ", thread ",
               block.getPlace(order.firstThread + lane).getThreadIndex(),
               ", PTX line ", current->line, " '", current->text,
               "': ", fault.what()));
  };
  int count = 0;
  try {
    while (count < budget && !barrier) {
      if (resume())
        count += runPath(budget - count);
      else if (meetAcrossPaths())
        ++count;
      else
        break;
    }
  } catch (const LaneFault &fault) {
    throw locate(fault.lane, fault);
  } catch (const Fault &fault) {
    throw locate(getFirstLane(path.lanes) % warpSize, fault);
  }
  return count;
}

void Warp::jump(Mask mask, uint32_t target) {
  if (mask == path.lanes) {
    path.next = target;
    return;
  }
  park({target, mask, State::Ready, path.failedWait});
  path.lanes &= ~mask;
  stop = 0;
}

void Warp::exit(Mask mask) {
  order.synchronise(mask);
  live &= ~mask;
  path.lanes &= ~mask;
  stop = 0;
  wake(State::Gathering);
  if (!live)
    block.retire(*this);
}

void Warp::suspend(State state) {
  path.state = state;
  stop = 0;
}

void Warp::sleep() {
  // A sleep between looks at an mbarrier waits for nothing outside the block.
  suspend(path.failedWait ? State::Spinning : State::Asleep);
  polls.clear();
}

void Warp::spin() {
  path.failedWait = current;
  suspend(State::Spinning);
}

void Warp::retry() {
  --path.next;
  spin();
}

void Warp::poll(uint64_t address) {
  constexpr size_t remembered = 16;
  constexpr int patience = 8;
  auto found =
      std::ranges::find(polls, address, &std::pair<uint64_t, int>::first);
  if (found == polls.end()) {
    if (polls.size() == remembered)
      polls.clear();
    polls.emplace_back(address, 1);
  } else if (++found->second == patience) {
    sleep();
  }
}

void Warp::stopAtBarrier() {
  barrier = current;
  stop = 0;
}

std::string Warp::describeWait() const {
  std::string text;
  for (const Path &each : parked) {
    const Instruction *at = barrier ? barrier
                            : each.state == State::Spinning
                                ? each.failedWait
                                : &code.instructions[each.next];
    text += concat(
        "\n  warp ", index,
        each.lanes == live ? "" : concat(", lanes ", Hex{each.lanes}, ","),
        " waits at PTX line ", at->line, " '", at->text, "'");
  }
  return text;
}

} // namespace diecast::simulator::ptx
