// Moves, selections and conversions of addresses.

#include "Ptx/Block.h"
#include "Ptx/Lanewise.h"

namespace diecast::simulator::ptx {

static void pack(Warp &warp, const Instruction &instruction, Mask mask) {
  unsigned width = instruction.immediate;
  std::array<Lanes<uint32_t>, 2> words{};
  for (unsigned i = 0; i < instruction.list.size(); ++i) {
    const Lanes<uint32_t> &part = warp.getRow(instruction.list[i]);
    for (int lane = 0; lane < warpSize; ++lane)
      words[i * width / 32][lane] |= (part[lane] & ~0u >> (32 - width))
                                     << i * width % 32;
  }
  for (unsigned i = 0; i * 32 < instruction.mode.type.bits; ++i)
    warp.setRow(instruction.rows[0] + i, mask, words[i]);
}

static void unpack(Warp &warp, const Instruction &instruction, Mask mask) {
  unsigned width = instruction.immediate;
  for (unsigned i = 0; i < instruction.list.size(); ++i)
    warp.set(instruction.list[i], mask, [&](int lane) {
      return warp.get<uint32_t>(instruction.rows[0] + i * width / 32, lane) >>
             i * width % 32;
    });
}

static void readTimer(Warp &warp, const Instruction &instruction, Mask mask) {
  uint64_t time = warp.block.context.device.getTime();
  for (unsigned i = 0; i * 32 < instruction.mode.type.bits; ++i)
    warp.set(instruction.rows[0] + i, mask,
             [&](int) { return uint32_t(time >> 32 * i); });
  warp.poll(0);
}

static Handler decodeMov(Decoder &d) {
  Type type = d.mode.type = d.takeType();
  auto getParts = [&] {
    size_t count = d.peek().elements.size();
    if (count > 1 && ((count != 2 && count != 4) || type.bits < 8 * count))
      d.refuse();
    d.instruction.immediate = count ? type.bits / count : 0;
    return count;
  };
  auto getPartType = [&] {
    return Type{Kind::Bits, uint8_t(d.instruction.immediate)};
  };
  if (size_t count = getParts(); count > 1) {
    d.addDestinations(count, getPartType());
    d.addSource(type);
    return unpack;
  }
  d.addDestination(type);
  if (size_t count = getParts(); count > 1) {
    d.addSources(count, getPartType());
    return pack;
  }
  if (d.peek().name == (type.bits == 64 ? "%globaltimer" : "%globaltimer_lo")) {
    d.next();
    return readTimer;
  }
  d.addSource(type);
  d.instruction.role = Instruction::Role::Copy;
  return forWidth(
      d, type, []<typename U>(U) { return lanewise([](U a) { return a; }); });
}

Handler decodeMove(Decoder &d) {
  std::string_view name = d.getName();
  if (name == "mov")
    return decodeMov(d);
  if (name == "selp") {
    Type type = d.takeType();
    d.addOperands(type, {type, type, pred});
    return forWidth(d, type, []<typename U>(U) {
      return lanewise(
          [](U a, U b, uint32_t condition) { return condition ? a : b; });
    });
  }
  if (name == "cvta") {
    bool leavesGeneric = d.take("to");
    uint64_t window = getWindow(d.takeSpace());
    d.expect("u64");
    d.addOperands(b64, {b64});
    d.addConstant(leavesGeneric ? -window : window);
    return lanewise(
        [](uint64_t address, uint64_t shift) { return address + shift; });
  }
  if (name == "isspacep") {
    d.mode.variant = uint8_t(d.takeSpace());
    d.addOperands(pred, {b64});
    return lanewise([](const Mode &m, uint64_t address) {
      return getSpaceOf(address) == Space(m.variant);
    });
  }
  return nullptr;
}

} // namespace diecast::simulator::ptx
