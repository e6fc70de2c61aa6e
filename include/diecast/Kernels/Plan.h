// How a GEMM is cut into parts, blocks and tiles, and where they lie in
// scratch.

#ifndef DIECAST_KERNELS_PLAN_H
#define DIECAST_KERNELS_PLAN_H

#include "diecast/Kernels/Backend.h"
#include "diecast/Kernels/Range.h"

namespace diecast::cpu {

/// Some rows and channels of the result.
struct Block {
  Range rows;
  Range channels;
};

/// One part's own memory in scratch.
struct Workspace {
  Word *panel = nullptr;
  float *sums = nullptr;
  /// Laid out as `sums`: the total of a long contraction's earlier stretches.
  float *earlier = nullptr;
  /// A few rows of sums that were computed transposed.
  float *rows = nullptr;
  float *scales = nullptr;
  float *biases = nullptr;
  /// The rest is for scales that vary along the contraction.
  float *stepScales = nullptr;
  /// Laid out as `sums`: those of the axpy kernel that are not yet scaled.
  float *partial = nullptr;
};

/// The order of summation follows from `streams` and `engine` alone, and those
/// from the instruction set, the compute dtype, the orientation and m or
/// `usualRows`; and from the scales' groups. Nothing else here can change a bit
/// of the result.
struct Plan {
  Plan(const Backend &backend, const Gemm &gemm, int64_t parts);

  /// Scratch holds the packed input, and then a workspace for each part.
  int64_t getScratchBytes() const {
    return getPackedBytes() + parts * getWorkspaceBytes();
  }
  int64_t getPackedBytes() const;
  int64_t getWorkspaceBytes() const;
  Workspace getWorkspace(void *memory) const;

  /// A part's share of a result that is `channels` wide.
  Block getPart(int64_t part, int64_t channels) const;
  /// Parts meet at multiples of this many channels.
  int64_t getChannelUnit() const;

  /// The rows that the packed tile of `rows` has room for.
  int64_t getPackedRows(Range rows) const {
    return transposed ? roundUp(rows.size(), tiles.lanes) : rows.size();
  }
  /// Where the packed tile of `rows` holds span `span`.
  Word *getPackedInput(void *scratch, Range rows, int64_t span) const {
    return static_cast<Word *>(scratch) +
           (rows.begin * depthSpans + getPackedRows(rows) * span) * spanWords;
  }
  /// The indices along the contraction of `spans`, without padding.
  Range getValues(Range spans) const {
    int64_t values = tiles.getSpanValues();
    return Range{0, gemm.k}.slice(spans.begin * values, spans.size() * values);
  }
  bool hasSeveralStretches() const { return stretchSpans < depthSpans; }
  /// Whether the weight's scale varies along the contraction.
  bool scalesVary() const { return sharing != ScaleSharing::All; }
  /// The scales that a channel has in `spans` spans, with padding.
  int64_t getSteps(int64_t spans) const {
    return spans * (sharing == ScaleSharing::None ? tiles.getSpanValues()
                                                  : tiles.valuesPerWord);
  }

  const Backend &backend;
  const Gemm &gemm;
  int64_t parts;
  const Engine &engine;
  const Tiles &tiles;
  ScaleSharing sharing;
  const Decoder &weightDecoder;

  /// Whether the weight is [n, k].
  bool alongRows;
  /// Whether the weight is widened in registers rather than in panels.
  bool streams;
  /// Whether vectors run over rows of the input, so that sums are laid out
  /// [channel][row]. An [n, k] weight then needs no transposing.
  bool transposed;

  /// The contraction, padded with zeros.
  int64_t depthSpans;
  /// The part of it that is summed at once.
  int64_t stretchSpans;
  /// The rows of input that are packed together.
  int64_t tileRows = 0;
  /// The channels that a microkernel takes at once.
  int64_t tileChannels = 0;
  /// The sums that are live at once.
  int64_t blockRows = 0;
  int64_t blockChannels = 0;
  int64_t sumStride = 0;
  /// The weights that are decoded at once; none if it streams.
  int64_t panelChannels = 0;
  int64_t panelSpans = 0;

private:
  void planStream();
  void planPanels();
  /// The size in words of each member of a Workspace, in order.
  std::array<int64_t, 8> getWorkspaceWords() const;
};

/// The rows of transposed sums that are turned back at once.
constexpr int64_t finishedRows = 16;

/// The two steps of Gemm.h, for any backend.
void packInput(const Plan &plan, void *scratch, int64_t part);
void multiply(const Plan &plan, void *scratch, int64_t part);

} // namespace diecast::cpu

#endif // DIECAST_KERNELS_PLAN_H
