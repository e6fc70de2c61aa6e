// Checks the use of registers around asynchronous wgmmas.

#include "Ptx/RegisterWatch.h"

#include "Ptx/Message.h"

#include <algorithm>
#include <utility>

namespace diecast::simulator::ptx {

using Role = Instruction::Role;

void markWatchedInstructions(Code &code) {
  std::vector<bool> watched(code.rowCount);
  auto isWatched = [&](Row row) -> bool { return watched[row]; };
  for (bool hasGrown = true; std::exchange(hasGrown, false);) {
    for (Instruction &instruction : code.instructions) {
      bool isProduct = instruction.role == Role::WarpGroupProduct;
      if (instruction.isWatched ||
          !(isProduct || std::ranges::any_of(instruction.reads, isWatched) ||
            std::ranges::any_of(instruction.writes, isWatched)))
        continue;
      instruction.isWatched = hasGrown = true;
      if (instruction.role == Role::Copy)
        watched[instruction.rows[0]] = watched[instruction.rows[1]] = true;
      if (isProduct)
        for (Row row : instruction.list)
          watched[row] = true;
    }
  }
}

void RegisterWatch::reset() {
  products.reset();
  states.clear();
  fences = 0;
}

void RegisterWatch::checkProduct(const Instruction &instruction, int lane) {
  Time product = products.issue();
  uint32_t accumulators = instruction.writes.size();
  if (!fences)
    failLane(lane, "missing wgmma.fence before the first wgmma");
  for (size_t i = 0; i < instruction.list.size(); ++i) {
    State &state = states[instruction.list[i]];
    if (state.writtenAfter == fences)
      failLane(lane, "missing wgmma.fence: line ", state.line,
               " wrote one of its registers after the last fence");
    uint32_t use = i < accumulators ? accumulators : 0;
    if (isBusy(state) && state.accumulators != use)
      failLane(lane,
               "a register is still in use, in another role or shape, by the "
               "wgmma at line ",
               state.line, "; wait for its group first");
    state = {product, instruction.line, use};
  }
}

[[noreturn]] static void failWrite(int lane, int line) {
  failLane(lane, "write of a register that the wgmma at line ", line,
           " may still be using; wait for its group first");
}

void RegisterWatch::check(const Instruction &instruction, Row rowCount,
                          int lane) {
  states.resize(rowCount);
  if (instruction.role == Role::WarpGroupProduct)
    return checkProduct(instruction, lane);
  if (instruction.role == Role::Copy) {
    State &to = states[instruction.rows[0]];
    const State &from = states[instruction.rows[1]];
    // A new value for A is no renaming, and ptxas may leave it in place.
    if (isBusy(to) && !to.accumulators && to.product != from.product)
      failWrite(lane, to.line);
    to = from;
    return;
  }
  for (Row row : instruction.reads)
    if (isBusy(states[row]) && states[row].accumulators)
      failLane(lane, "read of an accumulator that the wgmma at line ",
               states[row].line,
               " may still be writing; wait for its group first");
  for (Row row : instruction.writes) {
    if (isBusy(states[row]))
      failWrite(lane, states[row].line);
    states[row] = {.line = instruction.line, .writtenAfter = fences};
  }
}

} // namespace diecast::simulator::ptx
