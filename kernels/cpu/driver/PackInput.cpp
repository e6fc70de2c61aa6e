// Rounds the input to the compute dtype and lays it out in tiles.

#include "cpu/driver/Plan.h"
#include "cpu/driver/Transpose.h"
#include "cpu/driver/Window.h"

namespace diecast::cpu {

void packInput(const Plan &plan, void *scratch, int64_t part) {
  const Gemm &gemm = plan.gemm;
  if (gemm.n == 0)
    return;
  Shard shard{gemm.input};
  Window input(shard, gemm.inputType, gemm.m, gemm.k, plan.tiles,
               gemm.rowIndices);
  auto decode =
      plan.engine.getDecoder(gemm.inputType, gemm.compute, ScaleSharing::All)
          .decodeAlong;

  auto pack = [&](Range rows, Range spans) {
    Word *tile = plan.getPackedInput(scratch, rows, spans.begin);
    int64_t packedRows = plan.getPackedRows(rows);
    if (!plan.transposed) {
      input.visit(rows, plan.getValues(spans),
                  [&](const Runs &runs, int64_t, int64_t span) {
                    decode(runs, tile + span * packedRows * spanWords, {});
                  });
      return;
    }
    spans.forEach(1, [&](Range span) {
      alignas(cacheLineBytes) Word words[Window::maxRuns * spanWords];
      input.visit(
          {rows.begin, rows.begin + packedRows}, plan.getValues(span),
          [&](const Runs &runs, int64_t, int64_t) { decode(runs, words, {}); });
      transpose(words, spanWords, packedRows, spanWords, tile, packedRows);
      tile += packedRows * spanWords;
    });
  };

  // Parts share out the spans of all tiles, since there may be only one tile.
  int64_t depth = plan.depthSpans;
  Range all{0, divideUp(gemm.m, plan.tileRows) * depth};
  for (Range left = all.share(part, plan.parts, 1); !left.empty();) {
    Range spans = Range{0, depth}.slice(left.begin % depth, left.size());
    pack(Range{0, gemm.m}.slice(left.begin / depth * plan.tileRows,
                                plan.tileRows),
         spans);
    left.begin += spans.size();
  }
}

} // namespace diecast::cpu
