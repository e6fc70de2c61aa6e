// Loads, stores and fences.

#include "Ptx/Access.h"
#include "Ptx/Lanewise.h"

#include <cstring>

namespace diecast::simulator::ptx {

/// The mode's variant is a Via, and the list holds the vector's registers.
static Transfer getTransfer(const Warp &warp, const Instruction &instruction,
                            Mask mask) {
  const Address &address = instruction.addresses[0];
  return {address.space, getAddresses(warp, address), mask,
          unsigned(instruction.list.size() * instruction.mode.type.getBytes()),
          Via(instruction.mode.variant)};
}

/// The immediate has a bit for each register that is 64 bits wide.
template <typename T>
static void runLoad(Warp &warp, const Instruction &instruction, Mask mask) {
  Transfer transfer = getTransfer(warp, instruction, mask);
  // Every lane reads the same parameter.
  bool isUniform =
      transfer.space == Space::Parameter && instruction.reads.empty();
  int first = getFirstLane(mask);
  if (isUniform)
    transfer.mask = Mask(1) << first;
  LaneBytes bytes{};
  load(warp, transfer, bytes);
  if (isUniform)
    bytes.fill(std::array(bytes[first]));
  for (size_t i = 0; i < instruction.list.size(); ++i) {
    auto get = [&](int lane) {
      T value;
      std::memcpy(&value, &bytes[lane][i * sizeof(T)], sizeof(T));
      return value;
    };
    if (instruction.immediate >> i & 1)
      warp.set(instruction.list[i], mask,
               [&](int lane) { return int64_t(get(lane)); });
    else
      warp.set(instruction.list[i], mask, get);
  }
  if (transfer.via == Via::Strong) {
    warp.endSpin();
    warp.poll(transfer.addresses[first]);
  }
}

template <typename T>
static void runStore(Warp &warp, const Instruction &instruction, Mask mask) {
  LaneBytes bytes;
  for (size_t i = 0; i < instruction.list.size(); ++i)
    for (int lane = 0; lane < warpSize; ++lane) {
      T value = warp.get<T>(instruction.list[i], lane);
      std::memcpy(&bytes[lane][i * sizeof(T)], &value, sizeof(T));
    }
  Transfer transfer = getTransfer(warp, instruction, mask);
  store(warp, transfer, bytes);
  warp.block.context.hasProgressed |= transfer.via == Via::Strong;
}

static void fenceProxy(Warp &warp, const Instruction &, Mask mask) {
  warp.order.fenceProxy(mask);
}

/// Memory is sequentially consistent here, so only a proxy fence has work to
/// do.
static Handler decodeFence(Decoder &d) {
  if (d.take("mbarrier_init")) {
    d.requireTarget(90);
    d.expect("release");
    d.expect("cluster");
    return doNothing;
  }
  if (!d.take("proxy")) {
    d.takeOneOf({"sc", "acq_rel", "acquire", "release"});
    d.expectOneOf({"cta", "gl", "gpu", "sys"});
    return doNothing;
  }
  d.requireTarget(90);
  if (d.take("async"))
    return d.takeSpace() == Space::Global ? doNothing : fenceProxy;
  d.expect("tensormap::generic");
  d.expectOneOf({"cta", "gpu", "sys"});
  if (d.expectOneOf({"release", "acquire"})) {
    d.addAddress(Space::Generic);
    d.takeImmediate(128);
  }
  return doNothing;
}

static Handler decodeAccess(Decoder &d) {
  bool isLoad = d.getName() != "st";
  Space space = d.takeSpace();
  d.mode.variant = uint8_t(d.takeOrdering() ? Via::Strong : Via::Plain);
  d.takeOneOf({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  if (isLoad && space == Space::Global)
    d.take("nc");
  d.takeOneOf({"L1::evict_normal", "L1::evict_first", "L1::evict_last",
               "L1::evict_unchanged", "L1::no_allocate"});
  d.takeOneOf({"L2::64B", "L2::128B", "L2::256B"});
  size_t count = d.take("v4") ? 4 : d.take("v2") ? 2 : 1;
  Type type = d.mode.type = d.takeType();
  if (type.kind == Kind::Predicate || count * type.getBytes() > 16)
    d.refuse();
  if (isLoad) {
    for (const Operand &operand : d.nextList(count)) {
      d.instruction.immediate |= d.isWideRegister(operand)
                                 << d.instruction.list.size();
      d.instruction.list.push_back(d.getDestination(operand, type));
    }
    d.addAddress(space);
  } else {
    d.addAddress(space);
    d.addSources(count, type);
  }
  if (d.take("L2::cache_hint"))
    d.addSource(b64);

  auto select = [&]<typename T>(T) -> Handler {
    return isLoad ? runLoad<T> : runStore<std::make_unsigned_t<T>>;
  };
  if (type.bits == 8)
    return type.isSigned() ? select(int8_t{}) : select(uint8_t{});
  return forInteger(d, {type.isSigned() ? Kind::Signed : Kind::Bits, type.bits},
                    select);
}

Handler decodeLoadStore(Decoder &d) {
  std::string_view name = d.getName();
  if (name == "ld" || name == "ldu" || name == "st")
    return decodeAccess(d);
  if (name == "fence" || name == "membar")
    return decodeFence(d);
  if (name != "prefetch")
    return nullptr;
  if (d.take("tensormap"))
    d.requireTarget(90);
  else
    d.expectOneOf({"L1", "L2", "L2::evict_last", "L2::evict_normal"});
  d.addAddress(d.takeSpace());
  return doNothing;
}

} // namespace diecast::simulator::ptx
