// Computes a part block by block: sums first, then scale, bias and rounding.

#include "driver/Part.h"

#include "diecast/Support/Interruption.h"

#include <cmath>
#include <functional>

namespace diecast::cpu {
namespace {

/// Gives the decoder's factor to each channel's scale, or if that would
/// overflow, to its sums.
void applyFactor(const Part &part, const Block &block) {
  const Plan &plan = part.plan;
  float factor = plan.weightDecoder.factor;
  if (factor == 1)
    return;
  Sums sums = part.getSums();
  for (int64_t channel = 0; channel < block.channels.size(); ++channel) {
    float &scale = part.workspace.scales[channel];
    if (!std::isinf(scale * factor))
      scale *= factor;
    else
      for (int64_t row = 0; row < block.rows.size(); ++row)
        *(plan.transposed ? sums.at(channel, row) : sums.at(row, channel)) *=
            factor;
  }
}

Epilogue prepareEpilogue(const Part &part, const Block &block) {
  Range channels = block.channels;
  const Plan &plan = part.plan;
  const Gemm &gemm = plan.gemm;
  float *scales = part.workspace.scales;
  float *biases = part.workspace.biases;
  int64_t padded = roundUp(channels.size(), spanWords);

  // A weight with no values need have no shard to take scales from.
  std::fill_n(scales, padded, 1.0F);
  if (gemm.k > 0 && gemm.weight.scales.bytes > 0 && !plan.scalesVary())
    part.readScales(channels, 0, scales);
  if (plan.streams || !plan.scalesVary())
    applyFactor(part, block);

  if (gemm.bias) {
    const Engine &fp32 = *plan.backend.fp32;
    Shard shard{gemm.bias};
    Window(shard, gemm.biasType, 1, gemm.n, fp32.tiles)
        .visit({0, 1}, channels, [&](const Runs &runs, int64_t, int64_t span) {
          fp32.getDecoder(gemm.biasType, DType::F32, ScaleSharing::All)
              .decodeAlong(runs, biases + span * spanWords, {});
        });
  } else {
    // Adding a negative zero changes nothing, not even a zero's sign.
    std::fill_n(biases, padded, -0.0F);
  }
  return {scales, biases, channels.size(), gemm.output, gemm.resultType};
}

void finish(const Part &part, const Block &block, std::byte *piece) {
  const Plan &plan = part.plan;
  const Gemm &gemm = plan.gemm;
  Epilogue epilogue = prepareEpilogue(part, block);
  int64_t width = getByteWidth(gemm.resultType);
  auto findRow = [&](int64_t row) {
    if (piece)
      return piece + (row - block.rows.begin) * epilogue.channels * width;
    int64_t start = (gemm.rowIndices ? gemm.rowIndices[row] : row) *
                    gemm.resultColumns.value_or(gemm.n);
    return static_cast<std::byte *>(gemm.result) +
           (start + block.channels.begin) * width;
  };
  block.rows.forEach(finishedRows, [&](Range rows) {
    int64_t first = rows.begin - block.rows.begin;
    Sums sums = part.getSums();
    if (plan.transposed) {
      Sums turned{part.workspace.rows, roundUp(epilogue.channels, spanWords)};
      plan.engine.transpose(sums.at(0, first), sums.stride, epilogue.channels,
                            rows.size(), turned.data, turned.stride);
      sums = turned;
    } else {
      sums = sums.from(first, 0);
    }
    for (int64_t row = rows.begin; row < rows.end; ++row)
      plan.engine.finishRow(epilogue, sums.at(row - rows.begin, 0),
                            findRow(row));
  });
}

void sum(const Part &part, const Block &block) {
  const Plan &plan = part.plan;
  float *sums = part.workspace.sums, *earlier = part.workspace.earlier;
  int64_t count =
      (plan.transposed ? block.channels : block.rows).size() * plan.sumStride;
  if (plan.depthSpans == 0)
    std::fill_n(sums, count, 0.0F);
  Range{0, plan.depthSpans}.forEach(plan.stretchSpans, [&](Range spans) {
    if (spans.begin > 0)
      std::copy_n(sums, count, earlier);
    if (plan.streams) {
      std::fill_n(sums, count, 0.0F);
      sumByStreaming(part, block, spans);
    } else {
      sumByPanels(part, block, spans);
    }
    if (spans.begin > 0)
      std::transform(sums, sums + count, earlier, sums, std::plus());
  });
}

} // namespace

void multiply(const Part &part, const Block &block, std::byte *piece) {
  Interruption::poll();
  sum(part, block);
  finish(part, block, piece);
}

void multiply(const Part &part) {
  part.extent.rows.forEach(part.plan.blockRows, [&](Range rows) {
    part.extent.channels.forEach(part.plan.blockChannels, [&](Range channels) {
      multiply(part, {rows, channels}, /*piece=*/nullptr);
    });
  });
}

void multiply(const Plan &plan, void *scratch, int64_t index) {
  std::byte *workspace = static_cast<std::byte *>(scratch) +
                         plan.getPackedBytes() +
                         index * plan.getWorkspaceBytes();
  multiply(Part(plan, scratch, workspace, plan.getPart(index, plan.gemm.n)));
}

} // namespace diecast::cpu
