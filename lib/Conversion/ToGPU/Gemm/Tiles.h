// The table of GEMM tiles.

#ifndef DIECAST_LIB_CONVERSION_TOGPU_GEMM_TILES_H
#define DIECAST_LIB_CONVERSION_TOGPU_GEMM_TILES_H

#include <cstdint>

namespace diecast::emit {

/// What multiplies: fp32 units, or tensor cores through either instruction.
enum class Engine : uint8_t { Fma, Mma, Wgmma };

/// The part of a product that one block computes. Every warp takes all of its
/// rows and a share of its features, so each weight is widened once.
struct Tile {
  Engine engine;
  /// Activation rows. The first tile of an engine that covers all rows is used,
  /// or else its last.
  int64_t rows;
  int64_t features;
  /// The length of the contraction in one stage of the pipeline, for weights of
  /// one byte. Wider weights shorten it, down to `leastDepth`.
  int64_t depth;
  int64_t leastDepth;
  /// Those that multiply.
  int64_t warps;
  /// The most stages; fewer if shared memory would not hold `residentBlocks`.
  int64_t stages;
  int64_t residentBlocks;
};

// Few rows wait on memory, so they take long rows of the weight, and several
// blocks on each SM. Many rows wait on arithmetic, and take as many
// accumulators as registers allow.
inline constexpr Tile tiles[] = {
    // clang-format off
    // engine       rows  features  depth  least  warps  stages  resident
    {Engine::Fma,     16,       64,    64,    32,     4,      4,        3},
    {Engine::Fma,    128,      128,    32,    32,     4,      3,        1},
    {Engine::Mma,     16,       64,   128,    64,     4,      4,        3},
    {Engine::Mma,     64,      128,    64,    64,     4,      4,        2},
    {Engine::Mma,    128,      128,    64,    64,     4,      4,        2},
    {Engine::Wgmma,   16,      128,   128,    64,     8,      8,        2},
    {Engine::Wgmma,   64,      128,   128,    64,     8,      8,        1},
    {Engine::Wgmma,  128,      128,    64,    64,     8,      8,        1},
    {Engine::Wgmma,  256,      128,    64,    64,     8,      8,        1},
    // clang-format on
};

} // namespace diecast::emit

#endif // DIECAST_LIB_CONVERSION_TOGPU_GEMM_TILES_H
