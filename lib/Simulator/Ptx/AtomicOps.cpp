// Atomic operations.

#include "Ptx/Access.h"
#include "Ptx/Floats.h"
#include "Ptx/Lanewise.h"
#include "Ptx/Reduction.h"

#include <cstring>

namespace diecast::simulator::ptx {

Reduction takeReduction(Decoder &d) {
  d.mode.variant = d.expectOneOf(
      {"add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas"});
  Type type = d.mode.type = d.takeType();
  auto reduction = Reduction(d.mode.variant);
  if (type.bits < 16 || (type.isFloat() && (reduction != Reduction::Add ||
                                            type.kind < Kind::F16)))
    d.refuse();
  return reduction;
}

template <typename Half> static uint32_t addHalves(uint32_t a, uint32_t b) {
  auto add = [&](int shift) {
    return Half::narrow(
               double(Half::widen(a >> shift)) + Half::widen(b >> shift), {})
           << shift;
  };
  return add(0) | add(16);
}

static uint64_t add(const Mode &mode, uint64_t a, uint64_t b) {
  auto toFloat = [&](uint32_t bits) {
    return flush(mode, std::bit_cast<float>(bits));
  };
  switch (mode.type.kind) {
  case Kind::F16:
    return addHalves<F16>(a, b);
  case Kind::BF16:
    return addHalves<BF16>(a, b);
  case Kind::F32:
    return std::bit_cast<uint32_t>(finishResult(mode, toFloat(a) + toFloat(b)));
  case Kind::F64:
    return std::bit_cast<uint64_t>(std::bit_cast<double>(a) +
                                   std::bit_cast<double>(b));
  default:
    return a + b;
  }
}

uint64_t reduce(const Mode &mode, uint64_t old, uint64_t operand,
                uint64_t swapped) {
  old = extend(old, mode.type);
  operand = extend(operand, mode.type);
  bool isLess =
      mode.type.isSigned() ? int64_t(old) < int64_t(operand) : old < operand;
  switch (Reduction(mode.variant)) {
  case Reduction::Add:
    return add(mode, old, operand);
  case Reduction::Min:
    return isLess ? old : operand;
  case Reduction::Max:
    return isLess ? operand : old;
  case Reduction::And:
    return old & operand;
  case Reduction::Or:
    return old | operand;
  case Reduction::Xor:
    return old ^ operand;
  case Reduction::Inc:
    return isLess ? old + 1 : 0;
  case Reduction::Dec:
    return old == 0 || old > operand ? operand : old - 1;
  case Reduction::Exchange:
    return operand;
  case Reduction::CompareAndSwap:
    return old == operand ? swapped : old;
  }
  return old;
}

template <typename U>
static void runAtomic(Warp &warp, const Instruction &instruction, Mask mask) {
  const Address &address = instruction.addresses[0];
  unsigned size = instruction.mode.type.getBytes();
  Transfer transfer{address.space, getAddresses(warp, address), 0, size,
                    Via::Strong};
  bool &hasProgressed = warp.block.context.hasProgressed;
  bool hadProgressed = hasProgressed, hasChanged = false;
  Lanes<U> olds{};
  LaneBytes bytes;
  forEachLane(mask, [&](int lane) {
    transfer.mask = Mask(1) << lane;
    load(warp, transfer, bytes);
    std::memcpy(&olds[lane], &bytes[lane], size);
    uint64_t value = reduce(instruction.mode, olds[lane],
                            warp.get<U>(instruction.rows[1], lane),
                            warp.get<U>(instruction.rows[2], lane));
    hasChanged |= std::memcmp(&bytes[lane], &value, size) != 0;
    std::memcpy(&bytes[lane], &value, size);
    store(warp, transfer, bytes);
  });
  warp.set(instruction.rows[0], mask, [&](int lane) { return olds[lane]; });
  // One that changes nothing may be a poll.
  hasProgressed = hadProgressed || hasChanged;
  if (!hasChanged) {
    warp.endSpin();
    warp.poll(transfer.addresses[getFirstLane(mask)]);
  }
}

Handler decodeAtomic(Decoder &d) {
  if (d.getName() != "atom" && d.getName() != "red")
    return nullptr;
  Space space = d.takeSpace();
  d.takeOrdering();
  Reduction reduction = takeReduction(d);
  Type type = d.mode.type;
  if (type.isHalf())
    d.expect("noftz");
  if (type.kind == Kind::BF16)
    d.requireTarget(90);
  d.mode.ftz = space != Space::Shared;
  if (d.getName() == "atom")
    d.addDestination(type);
  else
    d.addRow(sinkRow);
  d.addAddress(space);
  d.addSource(type);
  if (reduction == Reduction::CompareAndSwap)
    d.addSource(type);
  return forWidth(d, type, []<typename U>(U) { return &runAtomic<U>; });
}

} // namespace diecast::simulator::ptx
