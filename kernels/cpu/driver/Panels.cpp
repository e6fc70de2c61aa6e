// The path for many rows: decodes a panel of the weight once and reuses it.

#include "driver/Part.h"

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
  PanelLoop(const Part &part, const Block &block, Range spans)
      : part(part), plan(part.plan), block(block), allSpans(spans) {}

  void run() {
    // Either way, long pieces of the rows of scales are read at once.
    if (plan.alongRows)
      scales = part.readStepScales(block.channels, allSpans);
    allSpans.forEach(plan.panelSpans, [&](Range spans) {
      if (!plan.alongRows)
        scales = part.readStepScales(block.channels, spans);
      block.channels.forEach(plan.panelChannels, [&](Range channels) {
        Panel panel{channels, spans};
        decode(panel);
        multiply(panel);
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
        part.weight.visit(
            tile, plan.getValues(panel.spans),
            [&](const Runs &runs, int64_t, int64_t span) {
              decoder.decodeAlong(
                  runs, out + span * runs.count * spanWords,
                  getScales(tile.begin, plan.getSteps(panel.spans.begin -
                                                      allSpans.begin + span)));
            });
        out += tile.size() * panel.getDepth();
      });
      return;
    }
    int64_t spanValues = plan.tiles.getSpanValues();
    part.weight.visit(
        {panel.spans.begin * spanValues, panel.spans.end * spanValues},
        panel.channels, [&](const Runs &runs, int64_t k, int64_t span) {
          decoder.decodeAcross(
              runs,
              out + span * spanValues * panel.getDepth() +
                  k / plan.tiles.valuesPerWord * plan.tileChannels,
              plan.tileChannels * panel.getDepth(),
              getScales(panel.channels.begin + span * spanValues,
                        plan.sharing == ScaleSharing::Step ? k / scaleGroupDepth
                                                           : k));
        });
  }

  /// `step` counts from the first in `scales`.
  StepScales getScales(int64_t channel, int64_t step) const {
    if (!plan.scalesVary())
      return {};
    if (plan.sharing == ScaleSharing::None)
      return scales.from(0, step);
    channel -= block.channels.begin;
    return plan.alongRows ? scales.from(channel, step)
                          : scales.from(step, channel);
  }

  void multiply(const Panel &panel) {
    Panel next = getNextPanel(panel);
    queueWeight(next);
    block.rows.forEach(plan.tileRows, [&](Range rows) {
      // Fewer rows than this stay in the cache.
      if (plan.gemm.m > plan.tiles.smallPanelRows) {
        bool isLast = rows.end == block.rows.end;
        queueInput(block.rows.slice(isLast ? block.rows.begin : rows.end,
                                    plan.tileRows),
                   (isLast ? next : panel).spans);
      }
      multiply(panel, rows);
    });
  }

  /// One tile of the input, which stays in L1, times every tile of the panel.
  void multiply(const Panel &panel, Range rows) {
    const Word *input =
        plan.getPackedInput(part.scratch, rows, panel.spans.begin);
    const auto &kernels = plan.engine.multiplyTile;
    int64_t vectors = divideUp(rows.size(), plan.tiles.lanes);
    int64_t row = rows.begin - block.rows.begin;
    bool accumulate = panel.spans.begin > allSpans.begin;
    const Word *weight = part.workspace.panel;
    panel.channels.forEach(plan.tileChannels, [&](Range tile) {
      int64_t channel = tile.begin - block.channels.begin;
      if (plan.transposed)
        kernels[vectors - 1][tile.size() - 1](weight, input, panel.spans.size(),
                                              part.getSums().from(channel, row),
                                              accumulate, queue);
      else
        kernels.back()[rows.size() - 1](input, weight, panel.spans.size(),
                                        part.getSums().from(row, channel),
                                        accumulate, queue);
      weight += plan.tileChannels * panel.getDepth();
    });
  }

  // Both operands come in pieces too short for the hardware's prefetcher to get
  // ahead of, so the tile kernel works through a queue of the lines to come.

  void queueWeight(const Panel &panel) {
    Range values = plan.getValues(panel.spans);
    Range rows = plan.alongRows ? panel.channels : values;
    Range columns = plan.alongRows ? values : panel.channels;
    queue = {lines,
             part.weight.listLines(rows, columns, lines, std::end(lines))};
  }

  void queueInput(Range rows, Range spans) {
    if (queue.next == queue.end)
      queue = {lines, lines};
    const Word *first = plan.getPackedInput(part.scratch, rows, spans.begin);
    const Word *last = plan.getPackedInput(part.scratch, rows, spans.end);
    int64_t count = std::min<int64_t>((last - first) / lineWords,
                                      std::end(lines) - queue.end);
    const std::byte **list = std::exchange(queue.end, queue.end + count);
    for (int64_t line = 0; line < count; ++line)
      list[line] =
          reinterpret_cast<const std::byte *>(first + line * lineWords);
  }

  /// Has no channels after the last panel of the last block.
  Panel getNextPanel(const Panel &panel) const {
    int64_t channel = panel.channels.end;
    int64_t span = panel.spans.begin;
    if (channel == block.channels.end) {
      bool endsBlock = panel.spans.end == plan.depthSpans;
      channel = endsBlock ? channel : block.channels.begin;
      span = endsBlock ? 0 : panel.spans.end;
    }
    return {part.extent.channels.slice(channel, plan.panelChannels),
            Range{0, plan.depthSpans}.slice(span, plan.panelSpans)};
  }

  const Part &part;
  const Plan &plan;
  const Block &block;
  Range allSpans;
  StepScales scales;
  /// Lines that find no room are not prefetched.
  const std::byte *lines[2048];
  Prefetches queue;
};

} // namespace

void sumByPanels(const Part &part, const Block &block, Range spans) {
  PanelLoop(part, block, spans).run();
}

} // namespace diecast::cpu
