// A block's shared memory, which checks the order of its accesses.

#include "Ptx/SharedMemory.h"

#include "Ptx/Message.h"

#include <algorithm>
#include <cstring>

namespace diecast::simulator::ptx {

constexpr unsigned cellBytes = 16;

/// Says why `earlier`, made by `agent`, is not ordered before the access.
[[noreturn, gnu::cold]] static void failRace(const Accessor &by, bool writes,
                                             uint32_t offset,
                                             const Touch &earlier, bool wrote,
                                             int agent) {
  const Agents &agents = by.order.agents;
  std::string access =
      concat(writes ? "write" : "read", " of shared memory at offset ", offset);
  std::string where = concat(" at line ", earlier.line);
  switch (earlier.via) {
  case Via::AsyncCopy:
    failLane(by.lane, "race: ", access, ", which the cp.async of thread ",
             agent - agents.getCopier(0), where,
             " may still be writing; that thread must wait for it, and a "
             "barrier must follow for other threads");
  case Via::BulkLoad:
    failLane(by.lane, "race: ", access, ", which the bulk copy", where,
             " may still be writing; wait for its mbarrier");
  case Via::BulkStore:
    failLane(by.lane, "race: ", access, ", which the bulk copy", where,
             " may still be reading; wait for its group");
  case Via::WarpGroup:
    failLane(by.lane, "race: ", access, ", which the wgmma of warp group ",
             agent - agents.getWarpGroup(0), where,
             " may still be reading; wait for its group, and then signal the "
             "writer");
  default:
    failLane(by.lane, "race: ", access, ", which thread ", agent,
             wrote ? " wrote" : " read", where, " with no barrier since");
  }
}

[[noreturn, gnu::cold]] static void
failSwizzle(const Accessor &by, uint32_t offset, const Touch &write) {
  auto describe = [](unsigned span) {
    return span == cellBytes ? "none" : concat(span, " bytes");
  };
  failLane(by.lane, "wrong swizzle: expected ", describe(write.span),
           ", with which the tensor copy at line ", write.line,
           " wrote shared memory at offset ", offset, ", found ",
           describe(by.touch.span), " in the matrix descriptor");
}

static bool areBothStrong(const Touch &a, const Touch &b) {
  return a.via == Via::Strong && b.via == Via::Strong;
}

[[gnu::always_inline]] static inline void checkAfterWrite(const Accessor &by,
                                                          bool writes,
                                                          uint32_t offset,
                                                          const Touch &write) {
  int agent = write.agent + getFirstLane(write.lanes);
  if (!by.order.knows(by.lane, agent, write.time) &&
      !areBothStrong(by.touch, write))
    failRace(by, writes, offset, write, true, agent);
  if (by.touch.via >= Via::BulkLoad && write.via <= Via::Strong &&
      by.order.known[by.order.agents.getFenced(agent)] < write.time)
    failLane(by.lane, "missing proxy fence: thread ", agent,
             " wrote shared memory at offset ", offset, " at line ", write.line,
             " with no fence.proxy.async since");
}

void SharedMemory::reset() {
  cells.assign((data.size() + cellBytes - 1) / cellBytes, {});
}

uint32_t SharedMemory::locate(int lane, uint64_t address, unsigned size,
                              const char *verb) const {
  uint64_t offset = address - sharedBase;
  if (offset >= data.size() || offset + size > data.size())
    failLane(lane, "out-of-bounds ", verb, " of ", size, " bytes at offset ",
             int64_t(offset), " of shared memory, which has ", data.size(),
             " bytes");
  if (offset & (size - 1))
    failLane(lane, "misaligned ", verb, " of ", size, " bytes at offset ",
             offset, " of shared memory");
  return offset;
}

Touch &SharedMemory::getRead(int reader, uint32_t cell) {
  std::vector<Touch> &touches = reads[reader];
  if (cell >= touches.size())
    touches.resize(cells.size());
  return touches[cell];
}

void SharedMemory::split(uint32_t cell) {
  if (!cells[cell].children) {
    cells[cell].children = cells.size();
    cells.resize(cells.size() + 4);
  }
  Cell &parent = cells[cell];
  parent.isSplit = true;
  for (uint32_t child = parent.children; child < parent.children + 4; ++child) {
    cells[child] = {parent.write, parent.readers, cells[child].children};
    for (uint64_t rest = parent.readers; rest; rest &= rest - 1) {
      int reader = std::countr_zero(rest);
      Touch read = reads[reader][cell];
      getRead(reader, child) = read;
    }
  }
}

/// Calls `leaf` for the cells that make up `size` bytes within `cell`.
template <unsigned Width, bool Joins>
void SharedMemory::visit(uint32_t cell, uint32_t offset, unsigned size,
                         const auto &leaf) {
  if constexpr (Width > 1) {
    if (size < Width || cells[cell].isSplit) {
      if (!cells[cell].isSplit)
        split(cell);
      constexpr unsigned part = Width / 4;
      uint32_t children = cells[cell].children;
      for (uint32_t at = offset; at < offset + size; at += part)
        visit<part, Joins>(children + at % Width / part, at,
                           std::min(size, part), leaf);
      if (Joins && size == Width)
        cells[cell] = {cells[children].write, 0, children};
      return;
    }
  }
  leaf(cell, offset, Width);
}

const std::byte *SharedMemory::read(const Accessor &by, uint64_t address,
                                    unsigned size) {
  uint32_t start = locate(by.lane, address, size, "read");
  int reader = by.order.firstThread / warpSize;
  if (by.touch.via >= Via::BulkStore)
    reader =
        maxWarps + reader / warpsInGroup * 2 + (by.touch.via == Via::WarpGroup);
  uint64_t bit = uint64_t(1) << reader;
  visit<cellBytes, false>(
      start / cellBytes, start, size,
      [&](uint32_t index, uint32_t offset, unsigned) {
        Cell &cell = cells[index];
        if (cell.write.via == Via::Nothing)
          failLane(by.lane, "read of uninitialised shared memory at offset ",
                   offset);
        checkAfterWrite(by, false, offset, cell.write);
        if (by.touch.via == Via::WarpGroup && cell.write.span &&
            cell.write.span != by.touch.span)
          failSwizzle(by, offset, cell.write);
        Touch &last = getRead(reader, index);
        // The warps of a group issue the same wgmmas, each at its own pace.
        bool isSameAgent = cell.readers & bit && last.agent == by.touch.agent;
        if (isSameAgent && last.time == by.touch.time &&
            last.via == by.touch.via)
          last.lanes |= by.touch.lanes;
        else if (!isSameAgent || last.time <= by.touch.time)
          last = by.touch;
        cell.readers |= bit;
      });
  return &data[start];
}

void SharedMemory::write(const Accessor &by, uint64_t address, unsigned size,
                         const std::byte *from) {
  uint32_t start = locate(by.lane, address, size, "write");
  visit<cellBytes, true>(
      start / cellBytes, start, size,
      [&](uint32_t index, uint32_t offset, unsigned width) {
        Cell &cell = cells[index];
        // Threads that hold copies of one value may all store it.
        bool isRepeat =
            cell.write.via == by.touch.via &&
            !std::memcmp(&data[offset], from + (offset - start), width);
        if (cell.write.via != Via::Nothing && !isRepeat)
          checkAfterWrite(by, true, offset, cell.write);
        uint64_t concurrent = 0;
        for (uint64_t rest = cell.readers; rest; rest &= rest - 1) {
          const Touch &read = reads[std::countr_zero(rest)][index];
          if (areBothStrong(by.touch, read)) {
            concurrent |= rest & -rest;
            continue;
          }
          forEachLane(read.lanes, [&](int lane) {
            if (!by.order.knows(by.lane, read.agent + lane, read.time))
              failRace(by, true, offset, read, false, read.agent + lane);
          });
        }
        cell.write = by.touch;
        cell.readers = concurrent;
      });
  std::memcpy(&data[start], from, size);
}

int countBankConflicts(const Lanes<uint64_t> &addresses, Mask mask,
                       unsigned size) {
  // A phase moves 128 bytes, in units that each span one or more banks.
  int unitShift = std::countr_zero(std::max(size, 4u));
  int width = 128 >> unitShift;
  int conflicts = 0;
  for (int first = 0; first < warpSize; first += width) {
    Lanes<uint8_t> depths{};
    Lanes<Lanes<uint32_t>> units;
    int passes = 1;
    forEachLane(mask & (allLanes >> (warpSize - width) << first),
                [&](int lane) {
                  uint32_t unit = addresses[lane] >> unitShift;
                  uint32_t bank = unit & (width - 1);
                  for (int i = 0; i < depths[bank]; ++i)
                    if (units[bank][i] == unit)
                      return;
                  units[bank][depths[bank]++] = unit;
                  passes = std::max<int>(passes, depths[bank]);
                });
    conflicts += passes - 1;
  }
  return conflicts;
}

} // namespace diecast::simulator::ptx
