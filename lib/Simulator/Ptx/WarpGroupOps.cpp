// wgmma: the asynchronous products of four warps.

#include "Ptx/Block.h"
#include "Ptx/Fragments.h"
#include "Ptx/Instructions.h"
#include "Ptx/Swizzle.h"

namespace diecast::simulator::ptx {
namespace {

/// The mode's variant.
enum Option : uint8_t { Negate = 1, TransposeA = 2, TransposeB = 4 };

/// A matrix in shared memory, as its descriptor gives it. A line is a row of A
/// or a column of B.
class SharedMatrix {
public:
  SharedMatrix(Warp &warp, Row descriptor, Kind kind, bool isTransposed);
  /// Calls `put(line, depth, value)` for the 8 lines from 8 * `group`.
  void read(int group, const auto &put) const;

private:
  Warp &warp;
  Accessor by;
  Kind kind;
  bool isTransposed;
  uint32_t start, leading, stride;
  /// The bytes in a row of the swizzle, or 16 if there is none.
  uint32_t span;
};

} // namespace

static int getGroupAgent(const Warp &warp) {
  return warp.block.agents.getWarpGroup(warp.index / warpsInGroup);
}

SharedMatrix::SharedMatrix(Warp &warp, Row descriptor, Kind kind,
                           bool isTransposed)
    : warp(warp), by(warp.getAccessor(0, Via::WarpGroup, getGroupAgent(warp),
                                      warp.watch.products.getIssued())),
      kind(kind), isTransposed(isTransposed) {
  auto bits = warp.get<uint64_t>(descriptor, 0);
  for (int lane = 1; lane < warpSize; ++lane)
    if (warp.get<uint64_t>(descriptor, lane) != bits)
      failLane(lane, "expected one matrix descriptor in all lanes, found ",
               Hex{bits}, " and ", Hex{warp.get<uint64_t>(descriptor, lane)});
  if (bits >> 49 & 7)
    failLane(0, "a matrix descriptor with a base offset is not simulated");
  auto getField = [&](int shift) { return (bits >> shift & 0x3fff) << 4; };
  start = getField(0);
  leading = getField(16);
  stride = getField(32);
  span = by.touch.span = bits >> 62 ? 256 >> (bits >> 62) : 16;
}

void SharedMatrix::read(int group, const auto &put) const {
  // The depth is 32 bytes: two core matrices, each of 8 pieces of 16 bytes.
  int width = 4 * getElementsInWord(kind);
  uint32_t piecesInRow = span / 16;
  for (int core = 0; core < 2; ++core) {
    uint32_t offset;
    if (span == 16)
      offset = group * stride + core * leading;
    else if (isTransposed)
      offset = group % piecesInRow * 16 + group / piecesInRow * leading +
               core * stride;
    else
      offset = group * stride + core * 16;
    std::array<std::array<std::byte, 16>, 8> pieces;
    for (int i = 0; i < 8; ++i)
      std::copy_n(warp.block.shared.read(
                      by, swizzle(start + offset + i * span, span), 16),
                  16, pieces[i].data());
    std::array<float, 64> values;
    widenWords(kind, &pieces, warpSize, values.data());
    for (int line = 0; line < 8; ++line)
      for (int k = 0; k < width; ++k)
        put(line, core * width + k,
            values[isTransposed ? k * 8 + line : line * width + k]);
  }
}

/// The list is D, and then A if it is in registers. The rows are the
/// descriptors of A and B, and whether to add to D. Each warp computes its 16
/// rows at once; they count as being computed until a wait.
static void multiply(Warp &warp, const Instruction &instruction, Mask mask) {
  requireWholeWarp(mask);
  Kind kind = instruction.mode.type.kind;
  uint8_t options = instruction.mode.variant;
  int depth = 8 * getElementsInWord(kind);
  size_t accumulators = instruction.immediate;
  std::span<const Row> registers = instruction.list;

  TileA a{};
  if (registers.size() > accumulators) {
    unpackA(warp, kind, registers.subspan(accumulators), a);
  } else {
    SharedMatrix matrix(warp, instruction.rows[0], kind, options & TransposeA);
    for (int half = 0; half < 2; ++half)
      matrix.read(
          warp.index % warpsInGroup * 2 + half,
          [&](int row, int k, float value) { a[half * 8 + row][k] = value; });
  }
  if (options & Negate)
    for (auto &row : a)
      for (float &value : row)
        value = -value;

  SharedMatrix matrix(warp, instruction.rows[1], kind, options & TransposeB);
  bool accumulates = warp.get<uint32_t>(instruction.rows[2], 0);
  for (size_t group = 0; group < accumulators / 4; ++group) {
    TileB b;
    matrix.read(group,
                [&](int column, int k, float value) { b[k][column] = value; });
    const Row *d = &registers[4 * group];
    multiplyTiles(warp, a, b, depth, accumulates ? d : nullptr, d);
  }
  ++warp.block.context.counters.tensorCoreInstructions;
  warp.block.notify();
}

static std::span<Warp> getWarpGroup(Warp &warp) {
  size_t first = warp.index - warp.index % warpsInGroup;
  if (first + warpsInGroup > warp.block.warps.size())
    failLane(0, "expected a whole warp group of 128 threads, found ",
             warp.block.threadCount - first * warpSize);
  return std::span(warp.block.warps).subspan(first, warpsInGroup);
}

static void fence(Warp &warp, const Instruction &, Mask) {
  getWarpGroup(warp);
  warp.watch.fence();
}

static void commit(Warp &warp, const Instruction &, Mask) {
  warp.watch.products.commit(1);
}

/// A product is one operation of the group, so it ends for all four warps, and
/// only after all have issued it.
static void wait(Warp &warp, const Instruction &instruction, Mask) {
  Groups &products = warp.watch.products;
  Time end = products.getEnd(0, instruction.immediate);
  for (const Warp &other : getWarpGroup(warp))
    if (other.watch.products.getIssued() < end)
      return warp.retry();
  warp.endSpin();
  products.wait(1, instruction.immediate);
  Time &known = warp.order.known[getGroupAgent(warp)];
  known = std::max(known, end);
}

static bool takeNegation(Decoder &d) {
  auto scale = int32_t(d.takeImmediate());
  if (scale != 1 && scale != -1)
    d.fail(concat("expected a scale of 1 or -1, found ", scale));
  return scale < 0;
}

static Handler decodeProduct(Decoder &d) {
  std::string_view shape = d.takeWithPrefix("m64n");
  d.expect("f32");
  Type type = d.mode.type = d.takeType();
  unsigned columns = 0;
  const char *rest = std::from_chars(shape.begin(), shape.end(), columns).ptr;
  if (d.takeType().kind != type.kind ||
      !(type.isHalf() || type.kind == Kind::TF32) ||
      std::string_view(rest, shape.end()) != (type.isHalf() ? "k16" : "k8") ||
      !columns || columns % 8 || columns > 256)
    d.refuse();
  d.instruction.role = Instruction::Role::WarpGroupProduct;
  d.instruction.immediate = columns / 2;
  d.addDestinations(columns / 2, f32);
  bool isInRegisters = d.peek().form == Operand::Form::List;
  if (isInRegisters) {
    d.addSources(4, b32);
    d.addRow(sinkRow);
  } else {
    d.addSource(b64);
  }
  d.addSource(b64);
  d.addSource(pred);
  bool negatesA = takeNegation(d);
  d.mode.variant = negatesA != takeNegation(d) ? Negate : 0;
  if (type.isHalf() && !isInRegisters && d.takeImmediate(1))
    d.mode.variant |= TransposeA;
  if (type.isHalf() && d.takeImmediate(1))
    d.mode.variant |= TransposeB;
  return multiply;
}

Handler decodeWarpGroup(Decoder &d) {
  if (d.getName() != "wgmma" && d.getName() != "setmaxnreg")
    return nullptr;
  d.requireSm90a();
  d.expect("sync");
  d.expect("aligned");
  d.involveWholeWarp();
  if (d.getName() == "setmaxnreg") {
    d.expectOneOf({"inc", "dec"});
    d.expect("u32");
    if (uint32_t count = d.takeImmediate(256); count < 24 || count % 8)
      d.fail(concat("expected a multiple of 8 from 24 to 256, found ", count));
    return doNothing;
  }
  if (d.take("fence"))
    return fence;
  if (d.take("commit_group"))
    return commit;
  if (d.take("wait_group")) {
    d.instruction.immediate = d.takeImmediate();
    return wait;
  }
  d.expect("mma_async");
  return decodeProduct(d);
}

} // namespace diecast::simulator::ptx
