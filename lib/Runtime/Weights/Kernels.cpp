// The kernels that encode a weight on a GPU.
//
// The build compiles this file to PTX, with no standard library, and embeds
// that in the runtime. So they serve artifacts of every version, and share
// their arithmetic with the host's encoder.

#include "Weights/KernelABI.h"

namespace diecast::encoder {
namespace {

/// Follows the position of each element's scale, with no division but at the
/// start of a line.
class Cursor {
public:
  Cursor(const Grid &grid, int64_t element) : grid(grid), element(element) {}

  /// That of the next element.
  int64_t next() {
    if (leftInLine == 0) {
      seek();
    } else if (leftInGroup == 0) {
      leftInGroup = grid.span;
      ++scale;
    }
    --leftInLine, --leftInGroup, ++element;
    return scale;
  }

private:
  void seek() {
    uint64_t line = uint64_t(element) / grid.line;
    uint64_t within = element - line * grid.line;
    scale = within / grid.span;
    leftInLine = grid.line - within;
    leftInGroup = grid.span - (within - scale * grid.span);
    for (int axis = 0; axis < grid.numAxes; ++axis) {
      const Grid::Axis &outer = grid.outer[axis];
      scale += line % outer.extent / outer.group * outer.stride;
      line /= outer.extent;
    }
  }

  const Grid &grid;
  int64_t element;
  int64_t scale = 0, leftInLine = 0, leftInGroup = 0;
};

float rescale(float code, float scale) {
  return isNan(code) ? code : isNan(scale) ? scale : applyScale(code, scale);
}

struct Tally {
  uint32_t clipped = 0, zeroed = 0, infinite = 0;

  void addTo(Counts *counts) const {
    if (!counts || !(clipped | zeroed | infinite))
      return;
    __nvvm_atom_add_gen_ll(&counts->clipped, clipped);
    __nvvm_atom_add_gen_ll(&counts->zeroed, zeroed);
    __nvvm_atom_add_gen_ll(&counts->infinite, infinite);
  }
};

float read(const Source &source, int64_t position, Cursor &cursor,
           Tally &losses) {
  if (source.element != DType::F64) {
    float value = loadFloat(source.element, source.codes, position);
    return source.scales
               ? rescale(value, loadFloat(source.scaleElement, source.scales,
                                          cursor.next()))
               : value;
  }
  uint64_t bits = static_cast<const uint64_t *>(source.codes)[position];
  auto wide = __builtin_bit_cast(double, bits);
  if (__builtin_isnan(wide))
    return asFloat(uint32_t(bits >> 63) << 31 | 0x7FC00000 |
                   (uint32_t(bits >> 29) & 0x7FFFFF));
  return source.narrowing.apply(wide, losses);
}

/// Writes the code at `position` of `codes`, if there are any, and returns the
/// value that it stands for.
float encode(const Stage &stage, float value, Cursor &cursor, Tally &losses,
             void *codes, int64_t position) {
  float scale = stage.scales ? stage.scales[cursor.next()] : 1;
  float quotient = stage.scales && !isNan(value) ? value / scale : value;
  float held = withBitPatterns(stage.element, [&]<typename Bits>(Bits) {
    uint32_t code = Bits::encode(quotient, /*saturate=*/true);
    losses.clipped += isClipped<Bits>(
        quotient,
        getLargestUnclipped<Bits>(stage.scales, stage.roundsScalesDown));
    losses.zeroed += getMagnitudeBits(value) != 0 && Bits::isZero(code);
    losses.infinite += !Bits::hasInfinity && __builtin_isinf(value);
    if (codes)
      static_cast<typename Bits::Code *>(codes)[position] = code;
    return Bits::decode(code);
  });
  return stage.scales ? rescale(held, scale) : held;
}

/// The largest magnitude so far of the group that a thread is in.
class Maximum {
public:
  explicit Maximum(float *grid) : grid(reinterpret_cast<int32_t *>(grid)) {}

  void add(int64_t group, float value) {
    if (group != current)
      flush();
    current = group;
    int32_t bits = getFiniteMagnitudeBits(value);
    largest = bits > largest ? bits : largest;
  }

  /// Most threads find a larger value there, and need not queue for the atomic.
  void flush() {
    if (largest && largest > *static_cast<volatile int32_t *>(grid + current))
      __nvvm_atom_max_gen_i(grid + current, largest);
    largest = 0;
  }

private:
  int32_t *grid;
  int64_t current = 0;
  int32_t largest = 0;
};

} // namespace

DIECAST_KERNEL clearWords(uint32_t *words, int64_t count) {
  if (int64_t i = getThread(); i < count)
    words[i] = 0;
}

DIECAST_KERNEL passOverValues(const Pass pass) {
  int64_t begin = getThread() * valuesPerThread;
  int64_t end = begin + valuesPerThread;
  end = end < pass.count ? end : pass.count;
  Cursor inSource(pass.source.grid, pass.source.first + begin);
  Cursor inStorage(pass.storage.grid, pass.first + begin);
  Cursor inLast(pass.last.grid, pass.first + begin);
  Tally storageLosses, lastLosses;
  Maximum maximum(pass.last.scales);
#pragma nounroll
  for (int64_t i = begin; i < end; ++i) {
    if (pass.task == Task::TakeScales) {
      pass.last.scales[inLast.next()] = loadFloat(
          pass.source.scaleElement, pass.source.scales, inSource.next());
      continue;
    }
    float value =
        read(pass.source, pass.source.first + i, inSource, storageLosses);
    if (pass.goesThroughStorage)
      value = encode(pass.storage, value, inStorage, storageLosses, nullptr, 0);
    if (pass.task == Task::Measure)
      maximum.add(inLast.next(), value);
    else
      encode(pass.last, value, inLast, lastLosses, pass.codes, i);
  }
  maximum.flush();
  storageLosses.addTo(pass.storageLosses);
  lastLosses.addTo(pass.lastLosses);
}

DIECAST_KERNEL finishScales(const Scales scales) {
  int64_t i = getThread();
  if (i >= scales.count)
    return;
  float &scale = scales.grid[i];
  if (scales.areMaxima)
    scale = scales.rule.apply(scale);
  if (scales.bytes)
    scales.bytes[i] = encodeE8M0(scale);
}

} // namespace diecast::encoder
