// mma.sync, and the loads and stores of its fragments.

#include "Ptx/Access.h"
#include "Ptx/Fragments.h"
#include "Ptx/Instructions.h"

#include <cstring>

namespace diecast::simulator::ptx {

/// The list is D, A, B and C; the immediate is the number of B's registers.
static void multiply(Warp &warp, const Instruction &instruction, Mask mask) {
  requireWholeWarp(mask);
  Kind kind = instruction.mode.type.kind;
  size_t steps = instruction.immediate;
  int width = 4 * getElementsInWord(kind);
  std::span<const Row> registers = instruction.list;
  TileA a;
  unpackA(warp, kind, registers.subspan(4, 2 * steps), a);
  TileB b;
  for (size_t step = 0; step < steps; ++step) {
    std::array<float, 64> columns;
    widenWords(kind, &warp.getRow(registers[4 + 2 * steps + step]), warpSize,
               columns.data());
    for (int k = 0; k < width; ++k)
      for (int column = 0; column < 8; ++column)
        b[step * width + k][column] = columns[column * width + k];
  }
  multiplyTiles(warp, a, b, steps * width, registers.last(4).data(),
                registers.data());
  ++warp.block.context.counters.tensorCoreInstructions;
}

/// 8 by 8 elements of 16 bits are both one register and the bytes of 8 lanes.
static void copyMatrix(void *to, const void *from, bool transposes) {
  std::array<std::array<uint16_t, 8>, 8> matrix, transposed;
  std::memcpy(&matrix, from, sizeof(matrix));
  if (transposes)
    for (int row = 0; row < 8; ++row)
      for (int column = 0; column < 8; ++column)
        transposed[column][row] = matrix[row][column];
  std::memcpy(to, transposes ? &transposed : &matrix, sizeof(matrix));
}

/// Eight lanes give the addresses of each matrix's rows.
template <bool Stores>
static void moveMatrices(Warp &warp, const Instruction &instruction,
                         Mask mask) {
  requireWholeWarp(mask);
  size_t count = instruction.list.size();
  Transfer transfer{Space::Shared,
                    getSharedAddresses(warp, instruction.addresses[0]),
                    allLanes >> (warpSize - 8 * count), 16};
  LaneBytes bytes;
  if (Stores) {
    for (size_t i = 0; i < count; ++i)
      copyMatrix(&bytes[8 * i], &warp.getRow(instruction.list[i]),
                 instruction.mode.variant);
    store(warp, transfer, bytes);
  } else {
    load(warp, transfer, bytes);
    for (size_t i = 0; i < count; ++i) {
      Lanes<uint32_t> values;
      copyMatrix(&values, &bytes[8 * i], instruction.mode.variant);
      warp.setRow(instruction.list[i], mask, values);
    }
  }
  // The access is the whole warp's, whichever lane gave the address.
  warp.order.synchronise(mask);
}

static Handler decodeProduct(Decoder &d) {
  d.requireTarget(80);
  int depth = 4 << d.expectOneOf({"m16n8k4", "m16n8k8", "m16n8k16"});
  d.expect("row");
  d.expect("col");
  Kind result = d.takeType().kind;
  Type type = d.mode.type = d.takeType();
  size_t steps = d.instruction.immediate =
      depth / (4 * getElementsInWord(type.kind));
  if (result != Kind::F32 || d.takeType().kind != type.kind ||
      d.takeType().kind != result ||
      !(type.isHalf() || type.kind == Kind::TF32) || steps < 1 || steps > 2)
    d.refuse();
  d.addDestinations(4, f32);
  d.addSources(2 * steps, b32);
  d.addSources(steps, b32);
  d.addSources(4, f32);
  return multiply;
}

Handler decodeMatrix(Decoder &d) {
  std::string_view name = d.getName();
  if (name != "mma" && name != "ldmatrix" && name != "stmatrix")
    return nullptr;
  d.expect("sync");
  d.expect("aligned");
  d.involveWholeWarp();
  if (name == "mma")
    return decodeProduct(d);
  d.expect("m8n8");
  d.expect("b16");
  size_t count = 1 << d.expectOneOf({"x1", "x2", "x4"});
  d.mode.variant = d.take("trans");
  Space space =
      d.takeOneOf({"shared", "shared::cta"}) ? Space::Shared : Space::Generic;
  if (name == "ldmatrix") {
    d.requireTarget(75);
    d.addDestinations(count, b32);
    d.addAddress(space);
    return moveMatrices<false>;
  }
  d.requireTarget(90);
  d.addAddress(space);
  d.addSources(count, b32);
  return moveMatrices<true>;
}

} // namespace diecast::simulator::ptx
