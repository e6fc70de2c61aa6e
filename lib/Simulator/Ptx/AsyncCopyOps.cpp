// cp.async, from global to shared memory.

#include "Ptx/Access.h"
#include "Ptx/Instructions.h"

#include <cstring>

namespace diecast::simulator::ptx {

/// The bytes move at once. They count as being written until a wait, so no
/// program without a race can tell.
static void copyAsync(Warp &warp, const Instruction &instruction, Mask mask) {
  Block &block = warp.block;
  unsigned size = instruction.immediate;
  Transfer source{Space::Global, getAddresses(warp, instruction.addresses[1]),
                  0, size};
  LaneBytes bytes{};
  forEachLane(mask, [&](int lane) {
    auto count = warp.get<uint32_t>(instruction.rows[0], lane);
    if (instruction.mode.type.kind == Kind::Predicate)
      count = count ? 0 : size;
    if (count > size)
      failLane(lane, "expected a source size up to ", size, ", found ", count);
    if (count == size)
      source.mask |= Mask(1) << lane;
    else if (count)
      std::memcpy(
          &bytes[lane],
          readGlobal(block.context, lane, source.addresses[lane], count, size),
          count);
  });
  if (source.mask)
    load(warp, source, bytes);

  Addresses targets = getAddresses(warp, instruction.addresses[0]);
  Time time = warp.order.copies.issue();
  forEachLane(mask, [&](int lane) {
    int agent = block.agents.getCopier(warp.order.firstThread + lane);
    block.shared.write(warp.getAccessor(lane, Via::AsyncCopy, agent, time),
                       targets[lane], size, bytes[lane].data());
  });
  block.context.counters.bankConflicts +=
      countBankConflicts(targets, mask, size);
}

static void commit(Warp &warp, const Instruction &, Mask mask) {
  warp.order.copies.commit(mask);
}

static void wait(Warp &warp, const Instruction &instruction, Mask mask) {
  warp.order.copies.wait(mask, instruction.immediate);
}

static void waitForAll(Warp &warp, const Instruction &instruction, Mask mask) {
  commit(warp, instruction, mask);
  wait(warp, instruction, mask);
}

Handler decodeAsyncCopy(Decoder &d) {
  if (d.getName() != "cp")
    return nullptr;
  d.expect("async");
  d.requireTarget(80);
  if (d.take("bulk"))
    return decodeBulkCopy(d);
  if (d.take("mbarrier"))
    return decodeCopyArrival(d);
  if (d.take("commit_group"))
    return commit;
  if (d.take("wait_all"))
    return waitForAll;
  if (d.take("wait_group")) {
    d.instruction.immediate = d.takeImmediate();
    return wait;
  }
  bool skipsL1 = d.expectOneOf({"ca", "cg"});
  d.expectOneOf({"shared", "shared::cta"});
  d.expect("global");
  d.takeOneOf({"L2::64B", "L2::128B", "L2::256B"});
  d.addAddress(Space::Shared);
  d.addAddress(Space::Global);
  uint32_t size = d.instruction.immediate = d.takeImmediate();
  if (size != 16 && (skipsL1 || (size != 4 && size != 8)))
    d.fail(concat("expected a size of ", skipsL1 ? "16" : "4, 8 or 16",
                  ", found ", size));
  if (d.hasOperand() && !d.isWideRegister(d.peek())) {
    d.mode.type = d.isPredicate(d.peek()) ? pred : b32;
    d.addSource(d.mode.type);
  } else {
    d.addConstant(size);
  }
  if (d.take("L2::cache_hint"))
    d.addSource(b64);
  return copyAsync;
}

} // namespace diecast::simulator::ptx
