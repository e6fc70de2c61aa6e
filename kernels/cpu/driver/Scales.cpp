// Finds a window's scales in the table of shards, and spreads them out in fp32.

#include "driver/Part.h"

#include <cmath>

namespace diecast::cpu {
namespace {

/// Reads the scales of evenly spaced columns from any row of the weight.
class RowReader {
public:
  /// For `count` columns of the window from `first` on, `step` apart.
  RowReader(const Plan &plan, int64_t first, int64_t step, int64_t count)
      : plan(plan), grid(plan.gemm.weight.scales), count(count),
        repeat(grid.columns / step),
        pitch(
            grid.getOffset((plan.gemm.weight.columns - 1) / grid.columns + 1)) {
    int64_t position = (plan.gemm.firstColumn + first) / step;
    offset = grid.getOffset(position / repeat);
    firstRepeat = repeat - position % repeat;
  }

  /// Writes a row of `out` for every `step`th of the window's `rows`.
  void read(Range rows, int64_t step, Sums out) const {
    const ShardedMatrix &weight = plan.gemm.weight;
    int64_t first = plan.gemm.firstRow + rows.begin;
    const Shard *shard = weight.shards + first / weight.rowsPerShard;
    int64_t row = first % weight.rowsPerShard;
    int64_t start = offset;
    if (grid.hasLayers()) {
      start += grid.getOffset(row / grid.layerRows * grid.perExpert);
      row %= grid.layerRows;
    }
    // A scale for each channel, all in one shard, is the usual case.
    if (count == 1 && step == 1 && out.stride == 1 && grid.rows == 1 &&
        pitch == sizeof(float) && grid.bytes == pitch && !rows.empty() &&
        row + rows.size() <= weight.rowsPerShard) {
      std::memcpy(out.data,
                  static_cast<const std::byte *>(shard->scales) + start +
                      row * pitch,
                  rows.size() * pitch);
      return;
    }
    const std::byte *previous = nullptr;
    for (int64_t i = 0; i * step < rows.size(); ++i, row += step) {
      for (; row >= weight.rowsPerShard; ++shard)
        row -= weight.rowsPerShard;
      const std::byte *from = static_cast<const std::byte *>(shard->scales) +
                              (grid.rows == 1 ? row : row / grid.rows) * pitch +
                              start;
      if (count == 1)
        *out.at(i, 0) = readOne(from);
      else if (from == std::exchange(previous, from))
        std::copy_n(out.at(i - 1, 0), count, out.at(i, 0));
      else
        readRow(from, out.at(i, 0));
    }
  }

private:
  /// Scales may sit beside packed data at any address.
  float readOne(const std::byte *from) const {
    if (grid.bytes == 1)
      return decodeE8M0(uint8_t(*from));
    float scale = 0;
    std::memcpy(&scale, from, sizeof(scale));
    return scale;
  }

  void readRow(const std::byte *from, float *to) const {
    if (repeat == 1 && grid.bytes == 1)
      return plan.engine.widenE8M0(from, count, to);
    if (repeat == 1) {
      std::memcpy(to, from, count * sizeof(float));
      return;
    }
    for (int64_t left = count, run = firstRepeat; left > 0; run = repeat) {
      run = std::min(run, left);
      to = std::fill_n(to, run, readOne(from));
      left -= run;
      from += grid.bytes;
    }
  }

  const Plan &plan;
  const MatrixScales &grid;
  int64_t count;
  /// How many of the columns share a scale, and how many the first scale.
  int64_t repeat;
  int64_t firstRepeat;
  /// In bytes: of a row of the grid, and to the first scale in it.
  int64_t pitch;
  int64_t offset;
};

/// Lays the scales out as StepScales, with a step from each 32nd of `depth`.
void read(const Plan &plan, Range channels, Range depth, Sums out) {
  if (plan.alongRows)
    RowReader(plan, depth.begin, scaleGroupDepth,
              divideUp(depth.size(), scaleGroupDepth))
        .read(channels, 1, out);
  else
    RowReader(plan, channels.begin, 1, channels.size())
        .read(depth, scaleGroupDepth, out);
}

/// Writes the scale of each position of `depth`, and then zeros up to `count`.
void readPositions(const Plan &plan, Range depth, int64_t count, float *out) {
  if (plan.alongRows)
    RowReader(plan, depth.begin, 1, depth.size()).read({0, 1}, 1, {out, 1});
  else
    RowReader(plan, 0, 1, 1).read(depth, 1, {out, 1});
  std::fill(out + depth.size(), out + count, 0.0F);
}

/// Multiplies `rows` rows of `count` scales by `factor`, unless a value could
/// then overflow. Either way a panel gets the same bits.
bool takeInFactor(Sums scales, int64_t rows, int64_t count, float factor) {
  // No finite fp8 value reaches 2^16.
  constexpr float safe = 0x1p111F;
  if (count == scales.stride)
    count *= std::exchange(rows, 1);
  int unsafe = 0;
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t i = 0; i < count; ++i)
      unsafe |= std::abs(*scales.at(row, i)) > safe;
  if (unsafe || factor == 1)
    return !unsafe;
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t i = 0; i < count; ++i)
      *scales.at(row, i) *= factor;
  return true;
}

} // namespace

void Part::readScales(Range channels, int64_t position, float *scales) const {
  read(plan, channels, {position, position + 1}, {scales, 1});
}

StepScales Part::readStepScales(Range channels, Range spans) const {
  Range depth = plan.getValues(spans);
  if (!plan.scalesVary() || depth.empty())
    return {};
  int64_t steps = plan.getSteps(spans.size());
  if (plan.sharing == ScaleSharing::None) {
    readPositions(plan, depth, steps, workspace.stepScales);
    return {{workspace.stepScales, 0}};
  }
  Sums scales{workspace.stepScales,
              plan.alongRows
                  ? steps
                  : roundUp(channels.size(), plan.tiles.getSpanValues())};
  read(plan, channels, depth, scales);
  // A span of pairs can end in a step of zeros, whose scale must be a number.
  if (divideUp(depth.size(), scaleGroupDepth) < steps)
    for (int64_t channel = 0; channel < channels.size(); ++channel)
      *(plan.alongRows ? scales.at(channel, steps - 1)
                       : scales.at(steps - 1, channel)) = 0;
  int64_t rows = plan.alongRows ? channels.size() : steps;
  int64_t count = plan.alongRows ? steps : channels.size();
  return {scales, !plan.streams && takeInFactor(scales, rows, count,
                                                plan.weightDecoder.factor)};
}

} // namespace diecast::cpu
