// The tile table: every size that is tuned for an instruction set.

#ifndef DIECAST_KERNELS_TILES_H
#define DIECAST_KERNELS_TILES_H

#include <cstdint>

namespace diecast::cpu {

/// Operands are decoded a span at a time. A span is this many 32-bit words,
/// and a word is one fp32 value or a pair of bf16 values.
constexpr int spanWords = 32;

/// The most rows of input that one call of a streaming kernel takes.
constexpr int maxStreamRows = 4;

/// The most channels that the dot kernel reads side by side.
constexpr int maxDotChannels = 4;

/// The least that the dot kernel requests ahead of what it reads, which covers
/// the latency of memory at full speed.
constexpr int dotPrefetchBytes = 12 << 10;

/// The largest register tile, in broadcast rows and in vectors.
constexpr int maxTileRows = 12;
constexpr int tileVectors = 2;

/// The most channels whose sums are live at once.
constexpr int maxBlockChannels = 4096;

/// The most values along the contraction that are added to one fp32 sum in
/// turn. The error of such a sum grows with its length, so a longer contraction
/// is summed in stretches, whose sums are then added.
constexpr int stretchValues = 16384;

/// The rows of attention's scores that are live at once: whole register tiles
/// in either orientation, and in L2 for a thousand keys.
constexpr int attentionRows = 96;

constexpr int cacheLineBytes = 64;

struct Tiles {
  /// Words in a vector register.
  int lanes = 0;
  /// Neighbours along the contraction that share a word.
  int valuesPerWord = 1;

  /// An [n, k] weight is streamed for up to this many rows of input.
  int dotRows = 6;
  /// The vectors of sums, and of input, that the dot kernel has registers for.
  int dotSums = 8;
  int dotInputs = 4;
  /// A [k, n] weight is streamed for up to this many rows of input.
  int axpyRows = 2;
  /// The words along the contraction that the axpy kernel adds to a sum
  /// between loading and storing it.
  int axpyDepth = 4;

  /// Broadcast rows in the register tile.
  int tileRows = 6;
  /// The words along the contraction between two of its prefetches.
  int tileUnroll = 4;
  /// A panel's words along the contraction: a tile's operands fit in L1.
  int panelDepth = 256;
  /// A block's sums and its panel fit in L2 together.
  int blockRows = 512;
  int blockChannels = 96;
  /// Up to this many rows of input, decoding is so much of the work that
  /// panels shrink to stay in L1.
  int smallPanelRows = 48;

  constexpr int getSpanValues() const { return spanWords * valuesPerWord; }
  constexpr int getTileLanes() const { return lanes * tileVectors; }
};

constexpr Tiles portableTiles{.lanes = 4};
constexpr Tiles avx2Tiles{.lanes = 8};
constexpr Tiles avx512Fp32Tiles{.lanes = 16,
                                .dotRows = 8,
                                .dotSums = 12,
                                .dotInputs = 8,
                                .axpyRows = 4,
                                .tileRows = 12,
                                .tileUnroll = 2,
                                .panelDepth = 128,
                                .blockChannels = 192};
constexpr Tiles avx512Bf16Tiles = [] {
  Tiles tiles = avx512Fp32Tiles;
  tiles.valuesPerWord = 2;
  tiles.axpyDepth = 2;
  return tiles;
}();

} // namespace diecast::cpu

#endif // DIECAST_KERNELS_TILES_H
