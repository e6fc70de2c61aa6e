// The path for few rows, where reading the weight is most of the work.

#include "driver/Part.h"

namespace diecast::cpu {

static void sumAlongRows(const Part &part, const Block &block, Range spans) {
  const Plan &plan = part.plan;
  StepScales scales = part.readStepScales(block.channels, spans);
  block.rows.forEach(plan.tileRows, [&](Range rows) {
    Sums sums = part.getSums().from(rows.begin - block.rows.begin, 0);
    part.weight.visit(
        block.channels, plan.getValues(spans),
        [&](const Runs &runs, int64_t channel, int64_t span) {
          plan.weightDecoder.dot[rows.size() - 1](
              runs, plan.getPackedInput(part.scratch, rows, spans.begin + span),
              sums.from(0, channel),
              plan.scalesVary() ? scales.from(channel, plan.getSteps(span))
                                : scales);
        });
  });
}

/// Adds the products over `depth` to `sums`. If it starts in the middle of a
/// span of the input, it ends with that span.
static void addRuns(const Part &part, const Block &block, Range depth,
                    Sums sums) {
  const Plan &plan = part.plan;
  int64_t spanValues = plan.tiles.getSpanValues();
  int64_t word = depth.begin % spanValues / plan.tiles.valuesPerWord;
  static_assert(Window::maxRuns % (2 * spanWords) == 0,
                "a batch of rows must start at a span of the input");
  part.weight.visit(
      depth, block.channels, [&](const Runs &runs, int64_t k, int64_t span) {
        block.rows.forEach(plan.tileRows, [&](Range rows) {
          plan.weightDecoder.axpy[rows.size() - 1](
              runs,
              plan.getPackedInput(part.scratch, rows,
                                  (depth.begin + k) / spanValues) +
                  word,
              sums.from(rows.begin - block.rows.begin, span * spanValues));
        });
      });
}

static void sumAcrossRows(const Part &part, const Block &block, Range spans) {
  const Plan &plan = part.plan;
  const Gemm &gemm = plan.gemm;
  Range depth = plan.getValues(spans);
  depth.end =
      roundUp(depth.end, plan.tiles.axpyDepth * plan.tiles.valuesPerWord);
  Sums sums = part.getSums();
  if (!plan.scalesVary())
    return addRuns(part, block, depth, sums);

  Sums partial{part.workspace.partial, sums.stride};
  float *scales = part.workspace.stepScales;
  int64_t firstRow = gemm.firstRow % gemm.weight.scales.layerRows;
  std::fill_n(partial.data, block.rows.size() * partial.stride, 0.0F);
  depth.forEach(scaleGroupDepth, [&](Range step) {
    addRuns(part, block, step, partial);
    bool endsGroup = (firstRow + step.end) % gemm.weight.scales.rows == 0;
    if (!endsGroup && step.end < depth.end)
      return;
    part.readScales(block.channels, step.begin, scales);
    for (int64_t row = 0; row < block.rows.size(); ++row)
      plan.engine.addScaled(partial.at(row, 0), scales, block.channels.size(),
                            sums.at(row, 0));
  });
}

void sumByStreaming(const Part &part, const Block &block, Range spans) {
  (part.plan.alongRows ? sumAlongRows : sumAcrossRows)(part, block, spans);
}

} // namespace diecast::cpu
