// Rounds the input to the compute dtype and lays it out in tiles.

#include "diecast/Kernels/Plan.h"
#include "driver/Window.h"

namespace diecast::cpu {

static const Decoder &getInputDecoder(const Plan &plan) {
  return plan.engine.getDecoder(plan.gemm.inputType, plan.gemm.compute,
                                ScaleSharing::All);
}

/// For an input that is [m, k].
static void packRows(const Plan &plan, void *scratch, int64_t part) {
  const Gemm &gemm = plan.gemm;
  Shard shard{gemm.input};
  Window input(shard, gemm.inputType, gemm.m, gemm.k, plan.tiles,
               gemm.rowIndices);
  auto decode = getInputDecoder(plan).decodeAlong;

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
      plan.engine.transpose(words, spanWords, packedRows, spanWords, tile,
                            packedRows);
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

/// Moves span `span` of `rows` from `strip`, laid out [word][row], into tiles.
static void placeStrip(const Plan &plan, void *scratch, const Word *strip,
                       Range rows, int64_t span) {
  int64_t lanes = plan.tiles.getTileLanes();
  if (plan.transposed) {
    Word *tile = plan.getPackedInput(scratch, rows, span);
    int64_t packedRows = plan.getPackedRows(rows);
    for (int64_t word = 0; word < spanWords; ++word)
      std::copy_n(strip + word * lanes, packedRows, tile + word * packedRows);
    return;
  }
  alignas(cacheLineBytes) Word words[Window::maxRuns * spanWords];
  plan.engine.transpose(strip, lanes, spanWords, lanes, words, spanWords);
  Range all{0, plan.gemm.m};
  int64_t first = rows.begin - rows.begin % plan.tileRows;
  for (; first < rows.end; first += plan.tileRows) {
    Range tile = all.slice(first, plan.tileRows);
    Word *packed = plan.getPackedInput(scratch, tile, span);
    for (int64_t row = std::max(first, rows.begin);
         row < std::min(tile.end, rows.end); ++row)
      std::copy_n(words + (row - rows.begin) * spanWords, spanWords,
                  packed + (row - first) * spanWords);
  }
}

/// For an input that is [k, m]. Parts share out squares with a span's sides.
static void packColumns(const Plan &plan, void *scratch, int64_t part) {
  const Gemm &gemm = plan.gemm;
  Shard shard{gemm.input};
  Window input(shard, gemm.inputType, gemm.k, gemm.m, plan.tiles);
  auto decode = getInputDecoder(plan).decodeAcross;
  int64_t side = plan.tiles.getSpanValues(), lanes = plan.tiles.getTileLanes();
  int64_t across = divideUp(gemm.m, side);
  Range squares = Range{0, across * plan.depthSpans}.share(part, plan.parts, 1);
  for (int64_t square = squares.begin; square < squares.end; ++square) {
    int64_t span = square / across;
    Range rows = Range{0, gemm.m}.slice(square % across * side, side);
    alignas(cacheLineBytes) Word strips[Window::maxRuns * spanWords];
    input.visit({span * side, (span + 1) * side}, rows,
                [&](const Runs &runs, int64_t, int64_t) {
                  decode(runs, strips, lanes * spanWords, {});
                });
    rows.forEach(lanes, [&](Range strip) {
      placeStrip(plan, scratch, strips + (strip.begin - rows.begin) * spanWords,
                 strip, span);
    });
  }
}

void packInput(const Plan &plan, void *scratch, int64_t part) {
  if (plan.gemm.n > 0)
    (plan.gemm.inputAxis == 1 ? packRows : packColumns)(plan, scratch, part);
}

} // namespace diecast::cpu
