// The path for few rows, where reading the weight is most of the work.

#include "cpu/driver/Part.h"

namespace diecast::cpu {

void sumByStreaming(const Part &part, const Block &block) {
  const Plan &plan = part.plan;
  const Tiles &tiles = plan.tiles;
  int64_t spanValues = tiles.getSpanValues();
  static_assert(Window::maxRuns % (2 * spanWords) == 0,
                "a batch of rows must start at a span of the input");

  block.rows.forEach(plan.tileRows, [&](Range rows) {
    Sums sums = part.getSums().from(rows.begin - block.rows.begin, 0);
    if (plan.alongRows) {
      part.weight.visit(block.channels, {0, plan.gemm.k},
                        [&](const Runs &runs, int64_t channel, int64_t span) {
                          plan.weightDecoder.dot[rows.size() - 1](
                              runs,
                              plan.getPackedInput(part.scratch, rows, span),
                              sums.from(0, channel));
                        });
      return;
    }
    Range depth{0, roundUp(plan.gemm.k, tiles.axpyDepth * tiles.valuesPerWord)};
    part.weight.visit(
        depth, block.channels, [&](const Runs &runs, int64_t k, int64_t span) {
          plan.weightDecoder.axpy[rows.size() - 1](
              runs, plan.getPackedInput(part.scratch, rows, k / spanValues),
              sums.from(0, span * spanValues));
        });
  });
}

} // namespace diecast::cpu
