// What an attention kernel computes, and the tiles that it does so in.

#ifndef DIECAST_CONVERSION_TOGPU_ATTENTION_ATTENTION_H
#define DIECAST_CONVERSION_TOGPU_ATTENTION_ATTENTION_H

#include "ToGPU/Attention/PaddedTile.h"
#include "diecast/Artifact/GpuABI.h"

namespace diecast::emit::attention {

using Tile = gpuabi::AttentionTile;

struct Operand {
  DType type = DType::F32;
  llvm::StringRef layout;
};

/// A `diecast.attention`, without its lengths. The queries of all the heads
/// that share one head of keys are the *rows* of one product, laid out
/// [query][head], so that those keys and their values are read once.
///
/// Its kernels take these buffers: the query, key, value and mask, if any; then
/// the result and the partial results. Their sizes are the batch, the heads of
/// keys, the group, the queries, the keys, the shift, the window, and the
/// number of splits of the keys.
struct Attention {
  Operand query, key, value, result;
  std::optional<Operand> mask;
  /// These three can be dynamic. A group is the heads of queries that share one
  /// head of keys.
  int64_t batch = 1;
  int64_t keyHeads = 1;
  int64_t group = 1;
  int64_t depth = 0;
  int64_t valueDepth = 0;
  float scale = 1;
  DType compute = DType::F32;
  DType scores = DType::F32;
  bool causal = false;
  bool hasWindow = false;
  bool safe = false;
  /// What both products use. Null for fp32, which tensor cores would cut to
  /// tf32.
  const gpuabi::MatrixInstruction *instruction = nullptr;

  bool usesTensorCores() const { return instruction; }
  /// Whether the second product takes powers, and not probabilities.
  bool dividesLater() const { return scores == DType::F32; }
  /// The floats that one split leaves for a row: its sums, and then its peak
  /// and total at a multiple of 16 bytes.
  int64_t getPartialPitch() const { return llvm::alignTo(valueDepth, 4) + 4; }
};

/// A tile, and how it lays out shared memory: the queries, and then the stages.
/// When the keys are done, each warp's sums take the place of both.
struct Tiling {
  Tiling(const Attention &attention, const Tile &tile,
         const gpuabi::Target &chip);

  /// A stage holds a tile of keys, and then one of values.
  int64_t getStageBytes() const { return keys.getSize() + values.getSize(); }
  int64_t getSharedBytes() const;

  const Tile &tile;
  int64_t threads;
  PaddedTile queries, keys, values;
  /// The columns after these hold each row's peak and total.
  PaddedTile sums;
  /// How many neighbouring sums of a row a lane has.
  int64_t sumRun;
};

/// The tilings that attention needs for all row counts, the fewest rows first.
llvm::SmallVector<Tiling, 2> chooseTilings(const Attention &attention,
                                           const gpuabi::Target &chip);

/// Among how many blocks at most to split the keys, if the rows of all heads
/// take `tiles` tiles. Above 1, those blocks all fit on the GPU at once.
Int countMostSplits(const Attention &attention, const Tile &tile,
                    const gpuabi::Target &chip, Int tiles);

/// How many splits `keys` keys are worth.
Int countUsefulSplits(const Tile &tile, Int keys);

/// Fills the body of a kernel.
void emitAttention(Kernel &kernel, const Attention &attention,
                   const Tiling &tiling);

} // namespace diecast::emit::attention

#endif // DIECAST_CONVERSION_TOGPU_ATTENTION_ATTENTION_H
