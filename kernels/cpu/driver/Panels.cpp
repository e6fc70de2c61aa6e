// The path for many rows: decodes a panel of the weight once and reuses it.

#include "cpu/driver/Part.h"

namespace diecast::cpu {
namespace {

/// Some channels of the weight, over some spans of the contraction.
struct Panel {
  Range channels;
  Range spans;

  /// The words of one channel.
  int64_t getDepth() const { return spans.size() * spanWords; }
};

class PanelLoop {
public:
  PanelLoop(const Part &part, const Block &block)
      : part(part), plan(part.plan), block(block) {}

  void run() {
    allSpans.forEach(plan.panelSpans, [&](Range spans) {
      block.channels.forEach(plan.panelChannels, [&](Range channels) {
        Panel panel{channels, spans};
        decode(panel);
        block.rows.forEach(plan.tileRows,
                           [&](Range rows) { multiply(panel, rows); });
      });
    });
  }

private:
  /// Either way, the tile at channel c starts c * depth words into the panel.
  void decode(const Panel &panel) const {
    const Decoder &decoder = plan.weightDecoder;
    Word *out = part.workspace.panel;
    if (plan.transposed) {
      panel.channels.forEach(plan.tileChannels, [&](Range tile) {
        part.weight.visit(tile, plan.getValues(panel.spans),
                          [&](const Runs &runs, int64_t, int64_t span) {
                            decoder.decodeAlong(runs, out + span * runs.count *
                                                                spanWords);
                          });
        out += tile.size() * panel.getDepth();
      });
      return;
    }
    int64_t spanValues = plan.tiles.getSpanValues();
    part.weight.visit(
        {panel.spans.begin * spanValues, panel.spans.end * spanValues},
        panel.channels, [&](const Runs &runs, int64_t k, int64_t span) {
          decoder.decodeAcross(runs,
                               out + span * spanValues * panel.getDepth() +
                                   k / plan.tiles.valuesPerWord *
                                       plan.tileChannels,
                               plan.tileChannels * panel.getDepth());
        });
  }

  /// One tile of the input, which stays in L1, times every tile of the panel.
  void multiply(const Panel &panel, Range rows) {
    Prefetches prefetches = listUpcomingLines(panel, rows);
    const Word *input =
        plan.getPackedInput(part.scratch, rows, panel.spans.begin);
    const auto &kernels = plan.engine.multiplyTile;
    int64_t vectors = divideUp(rows.size(), plan.tiles.lanes);
    int64_t row = rows.begin - block.rows.begin;
    bool accumulate = panel.spans.begin > 0;
    const Word *weight = part.workspace.panel;
    panel.channels.forEach(plan.tileChannels, [&](Range tile) {
      int64_t channel = tile.begin - block.channels.begin;
      if (plan.transposed)
        kernels[vectors - 1][tile.size() - 1](weight, input, panel.spans.size(),
                                              part.getSums().from(channel, row),
                                              accumulate, prefetches);
      else
        kernels.back()[rows.size() - 1](input, weight, panel.spans.size(),
                                        part.getSums().from(row, channel),
                                        accumulate, prefetches);
      weight += plan.tileChannels * panel.getDepth();
    });
  }

  /// What is read after `rows` meet `panel`. Both operands come in pieces too
  /// short for the hardware's prefetcher to get ahead of.
  Prefetches listUpcomingLines(const Panel &panel, Range rows) {
    const std::byte **end = lines.data();
    const std::byte **limit = end + lines.size();
    Range nextRows = block.rows.slice(rows.end, plan.tileRows);
    Panel next = panel;
    if (nextRows.empty()) {
      nextRows = block.rows.slice(block.rows.begin, plan.tileRows);
      next = getNextPanel(panel);
      Range values = plan.getValues(next.spans);
      end = plan.alongRows
                ? part.weight.listLines(next.channels, values, end, limit)
                : part.weight.listLines(values, next.channels, end, limit);
    }
    // Fewer rows than this are still in the cache.
    if (plan.gemm.m > plan.tiles.smallPanelRows) {
      const Word *word =
          plan.getPackedInput(part.scratch, nextRows, next.spans.begin);
      const Word *last =
          plan.getPackedInput(part.scratch, nextRows, next.spans.end);
      for (; word < last && end < limit; word += cacheLineBytes / sizeof(Word))
        *end++ = reinterpret_cast<const std::byte *>(word);
    }
    return {lines.data(), end};
  }

  /// Has no channels after the last panel of the last block.
  Panel getNextPanel(const Panel &panel) const {
    int64_t channel = panel.channels.end;
    int64_t span = panel.spans.begin;
    if (channel == block.channels.end) {
      bool endsBlock = panel.spans.end == allSpans.end;
      channel = endsBlock ? channel : block.channels.begin;
      span = endsBlock ? 0 : panel.spans.end;
    }
    return {part.extent.channels.slice(channel, plan.panelChannels),
            allSpans.slice(span, plan.panelSpans)};
  }

  const Part &part;
  const Plan &plan;
  const Block &block;
  Range allSpans{0, plan.depthSpans};
  /// About as many as one tile of the input has time to request.
  std::array<const std::byte *, 1024> lines;
};

} // namespace

void sumByPanels(const Part &part, const Block &block) {
  PanelLoop(part, block).run();
}

} // namespace diecast::cpu
