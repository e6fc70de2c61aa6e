// cp.async.bulk: the copies of the tensor memory accelerator.

#include "Ptx/Access.h"
#include "Ptx/Instructions.h"
#include "Ptx/Swizzle.h"

#include <algorithm>
#include <cstring>

namespace diecast::simulator::ptx {
namespace {

constexpr unsigned pieceBytes = 16;

/// One lane's copy. The addresses of its instruction are in shared memory, in
/// global memory (the tensor map, if it has one) and the mbarrier.
///
/// The bytes move at once. They count as being touched until a wait, so no
/// program without a race can tell.
class BulkCopy {
public:
  BulkCopy(Warp &warp, const Instruction &instruction, int lane);
  void copyTensor();
  void copyRange();

private:
  uint64_t getShared(unsigned alignment) const;
  TensorMap readMap() const;
  /// Copies `size` bytes of shared memory, of which those from `begin` to `end`
  /// have a place in global memory, starting at `global`.
  void copyRow(uint64_t shared, uint64_t size, uint64_t global, uint64_t begin,
               uint64_t end);

  Warp &warp;
  const Instruction &instruction;
  int lane;
  /// Null for a store.
  MemoryBarriers::Barrier *barrier = nullptr;
  Touch touch;
};

} // namespace

BulkCopy::BulkCopy(Warp &warp, const Instruction &instruction, int lane)
    : warp(warp), instruction(instruction), lane(lane) {
  Block &block = warp.block;
  if (!instruction.addresses[2].base) {
    int agent = block.agents.getStorer(warp.order.firstThread + lane);
    touch =
        warp.getAccessor(lane, Via::BulkStore, agent, warp.order.stores.issue())
            .touch;
    return;
  }
  barrier = &block.memoryBarriers.get(
      warp, lane, getAddresses(warp, instruction.addresses[2])[lane]);
  touch =
      warp.getAccessor(lane, Via::BulkLoad, barrier->agent, ++barrier->loads)
          .touch;
  barrier->signals.push_back(
      {.agent = barrier->agent, .time = touch.time, .bytes = 0, .arrivals = 0});
}

uint64_t BulkCopy::getShared(unsigned alignment) const {
  uint64_t address = getAddresses(warp, instruction.addresses[0])[lane];
  if (address % alignment)
    failLane(lane, "misaligned bulk copy at offset ",
             int64_t(address - sharedBase),
             " of shared memory; expected a multiple of ", alignment);
  return address;
}

void BulkCopy::copyRow(uint64_t shared, uint64_t size, uint64_t global,
                       uint64_t begin, uint64_t end) {
  Block &block = warp.block;
  Accessor by{warp.order, lane, touch};
  const std::byte *from = nullptr;
  std::byte *to = nullptr;
  if (begin < end && barrier)
    from = readGlobal(block.context, lane, global, end - begin, pieceBytes);
  else if (begin < end)
    to = writeGlobal(block.context, lane, global, end - begin, pieceBytes);
  for (uint64_t at = 0; at < size; at += pieceBytes) {
    uint64_t address = swizzle(shared + at, touch.span);
    uint64_t first = std::max(at, begin), last = std::min(at + pieceBytes, end);
    if (barrier) {
      std::array<std::byte, pieceBytes> piece{};
      if (first < last)
        std::memcpy(&piece[first - at], from + (first - begin), last - first);
      block.shared.write(by, address, pieceBytes, piece.data());
    } else if (first < last) {
      std::memcpy(to + (first - begin),
                  block.shared.read(by, address, pieceBytes) + (first - at),
                  last - first);
    }
  }
  if (barrier)
    barrier->signals.back().bytes += size;
}

TensorMap BulkCopy::readMap() const {
  const Address &operand = instruction.addresses[1];
  Transfer transfer{operand.space, getAddresses(warp, operand), Mask(1) << lane,
                    pieceBytes};
  uint64_t address = transfer.addresses[lane];
  if (address % 64)
    failLane(lane, "misaligned tensor map at ", Hex{address},
             "; expected a multiple of 64");
  std::array<std::byte, 128> encoded;
  for (size_t at = 0; at < encoded.size(); at += pieceBytes) {
    LaneBytes bytes;
    transfer.addresses[lane] = address + at;
    load(warp, transfer, bytes);
    std::ranges::copy(bytes[lane], &encoded[at]);
  }
  TensorMap map;
  std::memcpy(&map, encoded.data(), sizeof(map));
  if (map.magic != TensorMap::expectedMagic)
    failLane(lane, "expected a tensor map from cuTensorMapEncodeTiled at ",
             Hex{address});
  if (map.rank != instruction.list.size())
    failLane(lane, "expected a tensor map of rank ", instruction.list.size(),
             ", found ", map.rank);
  return map;
}

void BulkCopy::copyTensor() {
  TensorMap map = readMap();
  uint64_t shared = getShared(128);
  touch.span = std::max<unsigned>(map.swizzleBytes, pieceBytes);
  std::array<int64_t, 5> corner{};
  uint64_t rows = 1;
  for (int axis = 0; axis < map.rank; ++axis) {
    corner[axis] = warp.get<int32_t>(instruction.list[axis], lane);
    rows *= axis ? map.box[axis] : 1;
  }
  uint64_t rowBytes = map.box[0] * map.elementBytes;
  if (corner[0] * map.elementBytes % pieceBytes)
    failLane(lane,
             "misaligned box: expected it to start at a multiple of 16 bytes "
             "in its row, found ",
             corner[0] * map.elementBytes);
  if (map.swizzleBytes && rowBytes != map.swizzleBytes)
    failLane(lane, "a box of ", rowBytes, " bytes in a swizzle of ",
             map.swizzleBytes, " is not simulated");
  int64_t begin = std::clamp<int64_t>(-corner[0], 0, map.box[0]);
  int64_t end =
      std::clamp<int64_t>(map.extents[0] - corner[0], begin, map.box[0]);
  for (uint64_t row = 0; row < rows; ++row) {
    uint64_t global = map.address + (corner[0] + begin) * map.elementBytes,
             rest = row;
    bool isInside = true;
    for (int axis = 1; axis < map.rank; ++axis) {
      uint64_t index = corner[axis] + rest % map.box[axis];
      rest /= map.box[axis];
      isInside &= index < map.extents[axis];
      global += index * map.strides[axis];
    }
    copyRow(shared + row * rowBytes, rowBytes, global, begin * map.elementBytes,
            (isInside ? end : begin) * map.elementBytes);
  }
}

void BulkCopy::copyRange() {
  auto size = warp.get<uint32_t>(instruction.rows[0], lane);
  if (size % pieceBytes)
    failLane(lane, "expected a multiple of 16 bytes, found ", size);
  copyRow(getShared(pieceBytes), size,
          getAddresses(warp, instruction.addresses[1])[lane], 0, size);
}

template <void (BulkCopy::*Copy)()>
static void runCopy(Warp &warp, const Instruction &instruction, Mask mask) {
  forEachLane(mask,
              [&](int lane) { (BulkCopy(warp, instruction, lane).*Copy)(); });
}

static void commit(Warp &warp, const Instruction &, Mask mask) {
  warp.order.stores.commit(mask);
}

static void wait(Warp &warp, const Instruction &instruction, Mask mask) {
  warp.order.stores.wait(mask, instruction.immediate);
}

/// Takes `[map, {coordinates}]`.
static void addTensor(Decoder &d, size_t rank) {
  const Operand &operand = d.next();
  if (operand.elements.size() != 2 ||
      operand.elements[1].elements.size() != rank)
    d.fail(concat("expected a tensor map and ", rank, " coordinates"));
  d.instruction.addresses[1] =
      d.getAddress(operand.elements[0], Space::Generic);
  for (const Operand &coordinate : operand.elements[1].elements)
    d.instruction.list.push_back(d.getSource(coordinate, b32));
}

Handler decodeBulkCopy(Decoder &d) {
  d.requireTarget(90);
  if (d.take("commit_group"))
    return commit;
  if (d.take("wait_group")) {
    d.take("read");
    d.instruction.immediate = d.takeImmediate();
    return wait;
  }
  size_t rank =
      d.take("tensor") ? d.expectOneOf({"1d", "2d", "3d", "4d", "5d"}) + 1 : 0;
  if (rank)
    d.take("tile");
  d.expect("global");
  d.expectOneOf({"shared::cta", "shared::cluster"});
  bool loads = d.expectOneOf({"bulk_group", "mbarrier::complete_tx::bytes"});
  std::array<Address, 3> &addresses = d.instruction.addresses;
  if (loads)
    addresses[0] = d.takeAddress(Space::Shared);
  if (rank)
    addTensor(d, rank);
  else
    addresses[1] = d.takeAddress(Space::Global);
  if (!loads)
    addresses[0] = d.takeAddress(Space::Shared);
  if (!rank)
    d.addSource(b32);
  if (loads)
    addresses[2] = d.takeAddress(Space::Shared);
  if (d.take("L2::cache_hint"))
    d.addSource(b64);
  return rank ? runCopy<&BulkCopy::copyTensor> : runCopy<&BulkCopy::copyRange>;
}

} // namespace diecast::simulator::ptx
