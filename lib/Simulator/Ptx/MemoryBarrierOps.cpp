// The mbarrier instructions.

#include "Ptx/Access.h"
#include "Ptx/Instructions.h"

namespace diecast::simulator::ptx {

using Barrier = MemoryBarriers::Barrier;

static void forEachBarrier(Warp &warp, const Instruction &instruction,
                           Mask mask, const auto &visit) {
  Addresses addresses = getSharedAddresses(warp, instruction.addresses[0]);
  forEachLane(mask, [&](int lane) {
    visit(lane, warp.block.memoryBarriers.get(warp, lane, addresses[lane]));
  });
}

static void initialise(Warp &warp, const Instruction &instruction, Mask mask) {
  Addresses addresses = getSharedAddresses(warp, instruction.addresses[0]);
  forEachLane(mask, [&](int lane) {
    warp.block.memoryBarriers.initialise(
        warp, lane, addresses[lane],
        warp.get<uint32_t>(instruction.rows[0], lane));
  });
}

static void invalidate(Warp &warp, const Instruction &instruction, Mask mask) {
  std::vector<Barrier *> barriers;
  forEachBarrier(warp, instruction, mask,
                 [&](int, Barrier &barrier) { barriers.push_back(&barrier); });
  for (Barrier *barrier : barriers)
    barrier->isValid = false;
}

/// The rows are the phase that it gives, the arrivals and the bytes expected.
static void arrive(Warp &warp, const Instruction &instruction, Mask mask) {
  Lanes<uint64_t> phases{};
  Addresses addresses = getSharedAddresses(warp, instruction.addresses[0]);
  // Lanes that arrive together release together, which saves joining clocks.
  for (Mask rest = mask; rest;) {
    Mask same = 0;
    forEachLane(rest, [&](int lane) {
      same |= Mask(addresses[lane] == addresses[getFirstLane(rest)]) << lane;
    });
    rest &= ~same;
    Barrier *barrier = nullptr;
    forEachBarrier(warp, instruction, same,
                   [&](int, Barrier &each) { barrier = &each; });
    if (instruction.mode.variant)
      warp.order.release(barrier->released, same);
    forEachLane(same, [&](int lane) {
      auto arrivals = warp.get<uint32_t>(instruction.rows[1], lane);
      if (arrivals > barrier->pending)
        failLane(lane, "expected at most ", barrier->pending,
                 " more arrivals in this phase of the mbarrier, found ",
                 arrivals);
      phases[lane] = barrier->phase;
      barrier->bytes += warp.get<uint32_t>(instruction.rows[2], lane);
      barrier->pending -= arrivals;
      warp.block.memoryBarriers.update(*barrier);
    });
  }
  warp.set(instruction.rows[0], mask, [&](int lane) { return phases[lane]; });
}

/// The rows are the outcome and a phase, of which only the parity matters.
static void test(Warp &warp, const Instruction &instruction, Mask mask) {
  Mask passed = 0;
  const Barrier *acquired = nullptr;
  forEachBarrier(warp, instruction, mask, [&](int lane, Barrier &barrier) {
    if (!((barrier.phase ^ warp.get<uint32_t>(instruction.rows[1], lane)) & 1))
      return;
    passed |= Mask(1) << lane;
    if (instruction.mode.variant && acquired != &barrier)
      warp.order.acquire(barrier.completed);
    acquired = &barrier;
  });
  warp.set(instruction.rows[0], mask,
           [&](int lane) { return passed >> lane & 1; });
  if (passed == mask)
    warp.endSpin();
  else
    warp.spin();
}

static void arriveAfterCopies(Warp &warp, const Instruction &instruction,
                              Mask mask) {
  forEachBarrier(warp, instruction, mask, [&](int lane, Barrier &barrier) {
    barrier.pending += instruction.immediate;
    barrier.signals.push_back(
        {.agent = warp.block.agents.getCopier(warp.order.firstThread + lane),
         .time = warp.order.copies.getIssued(),
         .bytes = 0,
         .arrivals = 1});
  });
}

Handler decodeCopyArrival(Decoder &d) {
  d.expect("arrive");
  d.expect("b64");
  d.instruction.immediate = !d.take("noinc");
  d.addAddress(d.takeSpace());
  return arriveAfterCopies;
}

Handler decodeMemoryBarrier(Decoder &d) {
  if (d.getName() != "mbarrier")
    return nullptr;
  d.requireTarget(80);
  d.expect("b64");
  Space space = d.takeSpace();
  if (d.take("init")) {
    d.addAddress(space);
    d.addSource(b32);
    return initialise;
  }
  if (d.take("inval")) {
    d.addAddress(space);
    return invalidate;
  }
  // The variant tells whether it orders other accesses.
  d.mode.variant = !d.take("relaxed");
  d.takeOneOf({"cta", "cluster"});
  if (std::optional<int> suspends = d.takeOneOf({"test_wait", "try_wait"})) {
    d.requireTarget(*suspends ? 90 : 80);
    d.take("acquire");
    d.addDestination(pred);
    d.addAddress(space);
    d.addSource(d.take("parity") ? b32 : b64);
    if (*suspends && d.hasOperand())
      d.addSource(b32);
    return test;
  }
  bool arrives = d.take("arrive");
  if (arrives) {
    d.take("release");
    d.addDestination(b64);
  } else {
    d.mode.variant = false;
    d.addRow(sinkRow);
  }
  d.addAddress(space);
  if (d.take("expect_tx")) {
    d.requireTarget(90);
    d.addConstant(arrives);
    d.addSource(b32);
    return arrive;
  }
  if (!arrives)
    d.refuse();
  if (d.hasOperand()) {
    d.requireTarget(90);
    d.addSource(b32);
  } else {
    d.addConstant(1);
  }
  d.addConstant(0);
  return arrive;
}

} // namespace diecast::simulator::ptx
