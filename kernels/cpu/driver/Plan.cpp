// Turns a GEMM's shape and the tile table into block sizes.

#include "diecast/Kernels/Plan.h"

#include <numeric>

namespace diecast::cpu {

static ScaleSharing findSharing(const Gemm &gemm) {
  const MatrixScales &scales = gemm.weight.scales;
  if (scales.isPerPosition(gemm.contractionAxis))
    return ScaleSharing::None;
  return scales.variesAlong(gemm.contractionAxis) ? ScaleSharing::Step
                                                  : ScaleSharing::All;
}

Plan::Plan(const Backend &backend, const Gemm &gemm, int64_t parts)
    : backend(backend), gemm(gemm), parts(parts),
      engine(gemm.compute == DType::BF16 && backend.bf16 ? *backend.bf16
                                                         : *backend.fp32),
      tiles(engine.tiles), sharing(findSharing(gemm)),
      weightDecoder(
          engine.getDecoder(gemm.weight.element, gemm.compute, sharing)),
      alongRows(gemm.contractionAxis == 1),
      streams(sharing != ScaleSharing::None &&
              gemm.usualRows.value_or(gemm.m) <=
                  (alongRows ? tiles.dotRows : tiles.axpyRows)),
      transposed(alongRows && !streams),
      depthSpans(divideUp(gemm.k, tiles.getSpanValues())),
      stretchSpans(std::min<int64_t>(depthSpans,
                                     stretchValues / tiles.getSpanValues())) {
  if (streams)
    planStream();
  else
    planPanels();

  // A small GEMM needs only a small workspace.
  int64_t unit = getChannelUnit();
  int64_t channels = roundUp(std::max<int64_t>(gemm.n, 1), unit);
  blockChannels = std::min(roundUp(blockChannels, unit), channels);
  panelChannels = std::min(roundUp(panelChannels, unit), blockChannels);
  blockRows = roundUp(std::clamp<int64_t>(gemm.m, 1, blockRows), tileRows);
  // An odd number of lines keeps a tile's rows in different cache sets.
  sumStride =
      (divideUp(transposed ? blockRows : blockChannels, lineWords) | 1) *
      lineWords;
}

void Plan::planStream() {
  tileRows = std::clamp<int64_t>(gemm.m, 1,
                                 alongRows ? maxStreamRows : tiles.axpyRows);
  tileChannels = alongRows ? maxDotChannels : tiles.getSpanValues();
  blockRows = std::max<int64_t>(gemm.m, 1);
  // The dot kernel's groups of 2, 3 or 4 channels divide its block. Long runs
  // keep the axpy kernel streaming, as long as their sums stay in L1.
  blockChannels =
      alongRows ? 48 : std::max<int64_t>(maxBlockChannels / blockRows, 1);
  // Each block ends by waiting for its scales, so with little else to do it
  // pays to have few.
  if (alongRows && gemm.m < maxStreamRows && !scalesVary())
    blockChannels *= 16;
}

void Plan::planPanels() {
  tileRows = transposed ? tiles.getTileLanes() : tiles.tileRows;
  tileChannels = transposed ? tiles.tileRows : tiles.getTileLanes();
  // The totals of earlier stretches take as much of the cache as the sums.
  blockRows = tiles.blockRows / (hasSeveralStretches() ? 2 : 1);
  blockChannels = panelChannels = tiles.blockChannels;
  panelSpans = tiles.panelDepth / spanWords;
  if (gemm.m > tiles.smallPanelRows)
    return;
  if (transposed) {
    panelChannels = tileChannels;
    // A tile of the input that is one vector wide leaves room to go deeper.
    if (gemm.m <= tiles.lanes)
      panelSpans *= tileVectors;
    return;
  }
  // Panels a cache line wide, side by side, read the rows from end to end.
  panelChannels = cacheLineBytes;
  panelSpans = 2;
  blockChannels = maxBlockChannels / 4;
}

int64_t Plan::getChannelUnit() const {
  return alongRows ? tileChannels : tiles.getSpanValues();
}

Block Plan::getPart(int64_t part, int64_t channels) const {
  // Parts that share channels each decode them, and parts that share rows each
  // read them. These are the costs, in rows and in channels of arithmetic.
  constexpr int64_t decodeCost = 4;
  constexpr int64_t readCost = 8;
  int64_t unit = getChannelUnit();
  auto getCost = [&](int64_t rowParts) {
    return (roundUp(divideUp(gemm.m, rowParts), tileRows) + decodeCost) *
           (roundUp(divideUp(channels, parts / rowParts), unit) + readCost);
  };
  int64_t rowParts = 1;
  int64_t most = std::min(parts, divideUp(gemm.m, tileRows));
  for (int64_t candidate = 2; candidate <= most; ++candidate)
    if (parts % candidate == 0 && getCost(candidate) < getCost(rowParts))
      rowParts = candidate;
  return {Range{0, gemm.m}.share(part % rowParts, rowParts, tileRows),
          Range{0, channels}.share(part / rowParts, parts / rowParts, unit)};
}

int64_t Plan::getPackedBytes() const {
  return getPackedRows({0, gemm.m}) * depthSpans * spanWords * sizeof(Word);
}

std::array<int64_t, 8> Plan::getWorkspaceWords() const {
  int64_t channels = roundUp(blockChannels, spanWords);
  int64_t sums = (transposed ? channels : blockRows) * sumStride;
  int64_t steps = alongRows ? getSteps(stretchSpans)
                  : streams ? 1
                            : getSteps(panelSpans);
  int64_t scales = sharing == ScaleSharing::None ? steps : steps * channels;
  return {panelChannels * std::min(panelSpans, depthSpans) * spanWords,
          sums,
          hasSeveralStretches() ? sums : 0,
          transposed ? finishedRows * channels : 0,
          channels,
          channels,
          scalesVary() ? scales : 0,
          scalesVary() && streams && !alongRows ? sums : 0};
}

int64_t Plan::getWorkspaceBytes() const {
  std::array words = getWorkspaceWords();
  return std::reduce(words.begin(), words.end()) * sizeof(Word);
}

Workspace Plan::getWorkspace(void *memory) const {
  std::array words = getWorkspaceWords();
  Word *next = static_cast<Word *>(memory);
  auto take = [&](int index) {
    return std::exchange(next, next + words[index]);
  };
  return {take(0), take(1), take(2), take(3),
          take(4), take(5), take(6), take(7)};
}

} // namespace diecast::cpu
