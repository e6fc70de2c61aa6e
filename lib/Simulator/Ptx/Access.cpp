// A warp's checked accesses to every state space.

#include "Ptx/Access.h"

#include "Ptx/Message.h"

#include <algorithm>
#include <cstring>

namespace diecast::simulator::ptx {

Addresses getAddresses(const Warp &warp, const Address &address) {
  Addresses addresses;
  if (address.isWide)
    for (int lane = 0; lane < warpSize; ++lane)
      addresses[lane] = warp.get<uint64_t>(address.base, lane) + address.offset;
  else
    for (int lane = 0; lane < warpSize; ++lane)
      addresses[lane] =
          uint32_t(warp.get<uint32_t>(address.base, lane) + address.offset);
  return addresses;
}

Addresses getSharedAddresses(const Warp &warp, const Address &address) {
  Addresses addresses = getAddresses(warp, address);
  if (address.space == Space::Generic)
    for (uint64_t &each : addresses)
      each -= getWindow(Space::Shared);
  return addresses;
}

static Region &findRegion(Context &context, int lane, uint64_t address,
                          bool writes) {
  for (Region *region : context.regions)
    if (region && address - region->address < region->size)
      return *region;
  Region *region = context.device.findRegion(address);
  if (!region) {
    // Most stray addresses are just off the end of what was meant.
    std::string near;
    for (uint64_t distance = 1; distance <= 1 << 16 && near.empty();
         distance *= 2)
      for (uint64_t guess : {address + distance, address - distance})
        if (Region *other = context.device.findRegion(guess))
          near = concat(": it is at offset ", int64_t(address - other->address),
                        " of '", other->name, "', which has ", other->size,
                        " bytes");
    failLane(lane, "out-of-bounds ", writes ? "write" : "read", " at ",
             Hex{address}, ", which is in no allocation", near);
  }
  std::shift_right(context.regions.begin(), context.regions.end(), 1);
  return *(context.regions[0] = region);
}

namespace {

/// Bytes with their states: an allocation, or a lane's local memory.
struct Memory {
  std::byte *data;
  ByteState *states;
  uint64_t size;
  const Region *region = nullptr;

  [[noreturn, gnu::cold]] void fail(int lane, uint64_t offset, uint64_t count,
                                    unsigned alignment, bool writes) const;

  template <bool Writes>
  [[gnu::always_inline]] std::byte *
  check(int lane, uint64_t offset, uint64_t count, unsigned alignment) const {
    uint64_t address = offset + (region ? region->address : 0);
    if (offset >= size || count > size - offset || address & (alignment - 1))
      fail(lane, offset, count, alignment, Writes);
    uint8_t wrong = 0;
    for (uint64_t i = 0; i < count; ++i)
      wrong |= Writes ? states[offset + i] == ByteState::InFlight
                      : states[offset + i] != ByteState::Written;
    if (wrong)
      fail(lane, offset, count, alignment, Writes);
    if (Writes)
      std::fill_n(states + offset, count, ByteState::Written);
    return data + offset;
  }
};

} // namespace

void Memory::fail(int lane, uint64_t offset, uint64_t count, unsigned alignment,
                  bool writes) const {
  std::string access =
      concat(writes ? "write" : "read", " of ", count, " bytes at offset ",
             int64_t(offset), " of ",
             region ? concat("'", region->name, "'") : "local memory");
  if (offset >= size || count > size - offset)
    failLane(lane, "out-of-bounds ", access, ", which has ", size, " bytes");
  if ((offset + (region ? region->address : 0)) % alignment)
    failLane(lane, "misaligned ", access, "; expected a multiple of ",
             alignment);
  if (std::count(states + offset, states + offset + count, ByteState::InFlight))
    failLane(lane, "race: ", access, ", which a copy in flight may be writing");
  failLane(lane, "uninitialised ", access);
}

static Memory getMemory(const Region &region) {
  return {region.data, region.states, region.size, &region};
}

const std::byte *readGlobal(Context &context, int lane, uint64_t address,
                            uint64_t size, unsigned alignment) {
  Region &region = findRegion(context, lane, address, false);
  region.bytesRead += size;
  return getMemory(region).check<false>(lane, address - region.address, size,
                                        alignment);
}

std::byte *writeGlobal(Context &context, int lane, uint64_t address,
                       uint64_t size, unsigned alignment) {
  Region &region = findRegion(context, lane, address, true);
  region.bytesWritten += size;
  context.hasProgressed = true;
  return getMemory(region).check<true>(lane, address - region.address, size,
                                       alignment);
}

/// Whether an earlier lane has the same address.
static bool isRepeated(const Transfer &transfer, int lane) {
  Mask same = 0;
  for (int other = 0; other < warpSize; ++other)
    same |= Mask(transfer.addresses[other] == transfer.addresses[lane])
            << other;
  return same & transfer.mask & ~(allLanes << lane);
}

/// Moves each lane's bytes to or from one space, which is not generic.
template <unsigned Size, typename Bytes>
static void move(Warp &warp, const Transfer &transfer, Bytes &bytes) {
  constexpr bool writes = std::is_const_v<Bytes>;
  Context &context = warp.block.context;
  const Addresses &addresses = transfer.addresses;
  auto copy = [&](int lane, auto *place) {
    if constexpr (writes)
      std::memcpy(place, bytes[lane].data(), Size);
    else
      std::memcpy(bytes[lane].data(), place, Size);
  };

  if (transfer.space == Space::Global) {
    Region *region =
        &findRegion(context, getFirstLane(transfer.mask),
                    addresses[getFirstLane(transfer.mask)], writes);
    uint64_t highest = 0, previous = 0;
    forEachLane(transfer.mask, [&](int lane) {
      uint64_t address = addresses[lane];
      if (address - region->address >= region->size)
        region = &findRegion(context, lane, address, writes);
      copy(lane, getMemory(*region).check<writes>(
                     lane, address - region->address, Size, Size));
      if (address > highest ||
          (address != previous && !isRepeated(transfer, lane)))
        (writes ? region->bytesWritten : region->bytesRead) += Size;
      highest = std::max(highest, previous = address);
    });
    context.hasProgressed |= writes;
  } else if (transfer.space == Space::Shared) {
    forEachLane(transfer.mask, [&](int lane) {
      Accessor by = warp.getAccessor(lane, transfer.via);
      if constexpr (writes)
        warp.block.shared.write(by, addresses[lane], Size, bytes[lane].data());
      else
        copy(lane, warp.block.shared.read(by, addresses[lane], Size));
    });
    context.counters.bankConflicts +=
        countBankConflicts(addresses, transfer.mask, Size);
  } else if (transfer.space == Space::Local) {
    size_t size = context.code.localBytes;
    forEachLane(transfer.mask, [&](int lane) {
      Memory memory{warp.local.data() + lane * size,
                    warp.localStates.data() + lane * size, size};
      copy(lane, memory.check<writes>(lane, addresses[lane], Size, Size));
    });
  } else {
    size_t size = context.code.parameterBytes;
    forEachLane(transfer.mask, [&](int lane) {
      uint64_t offset = addresses[lane];
      if (writes || offset >= size || offset + Size > size || offset % Size)
        failLane(lane, "expected an aligned read within the ", size,
                 " bytes of parameters, found a ", writes ? "write" : "read",
                 " of ", Size, " bytes at offset ", int64_t(offset));
      copy(lane, &context.launch.parameters[offset]);
    });
  }
}

static void dispatch(Warp &warp, const Transfer &transfer, auto &bytes) {
  if (transfer.space != Space::Generic) {
    switch (transfer.size) {
    case 1:
      return move<1>(warp, transfer, bytes);
    case 2:
      return move<2>(warp, transfer, bytes);
    case 4:
      return move<4>(warp, transfer, bytes);
    case 8:
      return move<8>(warp, transfer, bytes);
    default:
      return move<16>(warp, transfer, bytes);
    }
  }
  for (Mask rest = transfer.mask; rest;) {
    Transfer part = transfer;
    part.space = getSpaceOf(transfer.addresses[getFirstLane(rest)]);
    part.mask = 0;
    for (int lane = 0; lane < warpSize; ++lane) {
      part.mask |= Mask(getSpaceOf(part.addresses[lane]) == part.space) << lane;
      part.addresses[lane] -= getWindow(part.space);
    }
    part.mask &= rest;
    rest &= ~part.mask;
    dispatch(warp, part, bytes);
  }
}

void load(Warp &warp, const Transfer &transfer, LaneBytes &into) {
  dispatch(warp, transfer, into);
}

void store(Warp &warp, const Transfer &transfer, const LaneBytes &from) {
  dispatch(warp, transfer, from);
}

} // namespace diecast::simulator::ptx
