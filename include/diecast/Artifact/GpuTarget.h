// What the compiler, the runtime and the simulator know about a kind of GPU.

#ifndef DIECAST_ARTIFACT_GPUTARGET_H
#define DIECAST_ARTIFACT_GPUTARGET_H

#include "diecast/Numerics/DType.h"

#include <span>
#include <string>

namespace diecast::gpuabi {

/// What multiplies matrices.
enum class Engine : uint8_t {
  /// Each thread's fp32 multiply-adds.
  Fma,
  /// Tensor cores, with both operands in one warp's registers: `mma.sync`.
  Warp,
  /// Tensor cores, for four warps at once and with B in shared memory: `wgmma`.
  Warpgroup,
};

/// A tensor-core instruction, which adds A [m, k] times B [k, n] to its sums.
struct MatrixInstruction {
  Engine engine;
  /// A warpgroup's instruction takes any multiple of 8 up to `n`.
  int64_t m, n, k;
  DType a, b, sums;
};

/// The part of a product that one block computes. Every warp takes all of its
/// rows and a share of its features, so each weight is widened once.
struct GemmTile {
  Engine engine;
  /// Activation rows. The first tile of an engine that covers all rows is used,
  /// or else its last.
  int64_t rows;
  int64_t features;
  /// The length of a K tile, which is the part of the contraction that one
  /// stage of the pipeline holds, for weights of 8 bits. Wider weights shorten
  /// it, down to `leastDepth`.
  int64_t depth;
  int64_t leastDepth;
  /// The warps that multiply.
  int64_t warps;
  /// The most stages; fewer if shared memory would not hold `residentBlocks`.
  int64_t stages;
  int64_t residentBlocks;
};

/// The rows of attention that one block has, and the keys that it takes at a
/// time.
struct AttentionTile {
  /// The warps divide either the rows or the keys among them.
  int64_t rowWarps;
  int64_t keyWarps;
  /// The rows and keys of a warp. Each lane has one row of every 8.
  int64_t warpRows;
  int64_t warpKeys;
  /// The tiles of keys in shared memory, and as many of values.
  int64_t stages;
  int64_t residentBlocks;
  /// Deeper heads would not fit in registers.
  int64_t mostDepth;

  int64_t countRows() const { return rowWarps * warpRows; }
  int64_t countKeys() const { return keyWarps * warpKeys; }
};

/// A kernel takes the first tile of its list that fits. The last must fit any
/// head.
struct AttentionTiles {
  std::span<const AttentionTile> fewRows, manyRows;
};

/// A kind of GPU, with the figures of the model that its tiles are sized for.
struct Target {
  std::string_view name;
  /// Ten times its compute capability.
  int capability = 0;
  /// Whether its code has instructions that later GPUs lack.
  bool isSpecific = false;
  /// Ten times the version of its PTX, and the oldest CUDA whose driver reads
  /// that version.
  int ptx = 0;
  std::string_view cuda;

  int64_t multiprocessors = 0;
  /// The shared memory of one multiprocessor.
  int64_t sharedKiB = 0;
  int64_t memoryGiB = 0;
  int64_t warpSize = 32;

  /// Whether one instruction widens two e4m3 codes to fp16.
  bool convertsE4M3 = false;
  /// Whether it can copy tiles by TMA.
  bool hasTensorMaps = false;
  /// The instructions that Diecast's kernels use on it.
  std::span<const MatrixInstruction> instructions;

  /// The tiles of each engine, by rising rows.
  std::span<const GemmTile> gemmTiles;
  AttentionTiles tensorCoreAttention, fp32Attention;

  /// Whether a GPU of this capability runs the target's code.
  bool runsOn(int deviceCapability) const;
  /// The shared memory that each block gets, if so many share a multiprocessor.
  int64_t getSharedBytes(int64_t residentBlocks = 1) const;

  /// Null if `engine` has no instruction for such operands.
  const MatrixInstruction *findInstruction(Engine engine, DType a,
                                           DType b) const;
  /// The fastest engine for operands of `compute`. A warpgroup's kernel serves
  /// only operands that `fitTensorMaps`.
  Engine chooseEngine(DType compute, bool fitTensorMaps) const;
  /// The most activation rows for which a fused GEMM reads its weight once.
  int64_t getRowsPerPass(DType compute) const;
};

/// Every target, by rising capability.
extern const std::span<const Target> targets;

/// Null for `cpu`, or for a name that is no target.
const Target *findTarget(std::string_view name);

/// The targets' names, with ", " between them.
std::string listTargets();

} // namespace diecast::gpuabi

#endif // DIECAST_ARTIFACT_GPUTARGET_H
