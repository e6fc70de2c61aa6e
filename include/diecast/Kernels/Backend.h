// The microkernels that an instruction set gives to the driver.
//
// They see whole spans and plain addresses only. Shards, windows, ragged edges
// and parts are the driver's business.

#ifndef DIECAST_KERNELS_BACKEND_H
#define DIECAST_KERNELS_BACKEND_H

#include "diecast/Kernels/Gemm.h"
#include "diecast/Kernels/Tiles.h"
#include "diecast/Numerics/BitPatterns.h"

// simd/ includes no standard header itself; see simd/Vector.h.
#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <limits>
#include <utility>

namespace diecast::cpu {

/// 32 bits of a decoded operand. Nothing but a microkernel looks inside.
using Word = float;
constexpr int64_t lineWords = cacheLineBytes / sizeof(Word);

/// Runs of stored values, each `spans` spans long.
struct Runs {
  const std::byte *const *starts = nullptr;
  int64_t count = 0;
  int64_t spans = 0;
  /// The usual distance in bytes from one run to the next, for prefetching.
  int64_t pitch = 0;
};

/// Sums in fp32, row-major.
struct Sums {
  float *data = nullptr;
  int64_t stride = 0;

  float *at(int64_t row, int64_t column) const {
    return data + row * stride + column;
  }
  Sums from(int64_t row, int64_t column) const {
    return {at(row, column), stride};
  }
};

/// Which of a weight's values along the contraction share a scale.
enum class ScaleSharing : uint8_t { All, Step, None };

/// Scales that vary along the contraction. With one for each `scaleGroupDepth`
/// values of it they are [run][step] for runs along it, and [step][channel] for
/// runs across it. With one for each position they are a single row.
struct StepScales : Sums {
  /// Whether they are times the decoder's factor, and so small that no finite
  /// value overflows. A panel is then decoded with one product for each value.
  bool hasFactor = false;

  StepScales from(int64_t row, int64_t column) const {
    return {Sums::from(row, column), hasFactor};
  }
};
static_assert(scaleGroupDepth == spanWords,
              "a span has a step for each word's value");

/// Cache lines to request while the arithmetic units are busy.
struct Prefetches {
  const std::byte **next = nullptr;
  const std::byte **end = nullptr;
};

/// Adds the product of `input`, laid out [span][row][word], and `weight` to
/// `sums`, laid out [row][channel].
using DotKernel = void (*)(const Runs &weight, const Word *input, Sums sums,
                           StepScales scales);
using AxpyKernel = void (*)(const Runs &weight, const Word *input, Sums sums);

/// Multiplies `broadcast`, laid out [span][row][word], by `strip`, laid out
/// [word][lane]. Sets `sums`, laid out [row][lane], or adds to it.
using TileKernel = void (*)(const Word *broadcast, const Word *strip,
                            int64_t spans, Sums sums, bool accumulate,
                            Prefetches &prefetches);

/// What reads one element type and rounds it to one compute dtype. It reads
/// its StepScales unless all values share a scale.
struct Decoder {
  /// Values are too small by this power of two, unless they are scaled into a
  /// panel.
  float factor = 1;
  /// For runs along the contraction. Writes [span][run][word].
  void (*decodeAlong)(const Runs &runs, Word *out, StepScales scales) = nullptr;
  /// For runs across it. Writes [strip][word][lane].
  void (*decodeAcross)(const Runs &runs, Word *out, int64_t stripStride,
                       StepScales scales) = nullptr;
  /// For runs along and across it, indexed by the rows of input less one.
  /// There are none for a scale per position.
  std::array<DotKernel, maxStreamRows> dot{};
  std::array<AxpyKernel, maxStreamRows> axpy{};
};

/// What turns a row of sums into a row of the result. The arrays can be read
/// up to a whole span.
struct Epilogue {
  const float *scales = nullptr;
  const float *biases = nullptr;
  int64_t channels = 0;
  DType output = DType::F32;
  DType resultType = DType::F32;
};

/// What turns a row of scores into probabilities of dtype `type`.
struct Softmax {
  /// Added to the scaled scores; -inf hides a key, and pads a last vector.
  const float *biases = nullptr;
  int64_t keys = 0;
  float scale = 1;
  DType type = DType::F32;
  /// Whether a row that sees no key gives zeros, and not NaN.
  bool safe = false;
  /// Whether to leave the division by the row's sum to the caller.
  bool dividesLater = false;
};

/// The microkernels that share one kind of word.
struct Engine {
  Tiles tiles;
  const Decoder &(*getDecoder)(DType element, DType compute,
                               ScaleSharing sharing) = nullptr;
  /// Indexed by vectors less one, then by rows less one.
  std::array<std::array<TileKernel, maxTileRows>, tileVectors> multiplyTile{};
  void (*finishRow)(const Epilogue &epilogue, const float *sums,
                    std::byte *result) = nullptr;
  void (*widenE8M0)(const std::byte *codes, int64_t count,
                    float *scales) = nullptr;
  /// Adds `partial` times `scales` to `sums`, and clears it. Works on whole
  /// vectors.
  void (*addScaled)(float *partial, const float *scales, int64_t channels,
                    float *sums) = nullptr;
  /// Works in squares of a vector's width, to which both matrices are padded.
  void (*transpose)(const Word *from, int64_t fromStride, int64_t rows,
                    int64_t columns, Word *to, int64_t toStride) = nullptr;
  /// Works on whole vectors, and overwrites `scores`. Returns the factor that
  /// `result` still lacks. Only fp32 engines have it.
  float (*softmaxRow)(const Softmax &softmax, float *scores,
                      std::byte *result) = nullptr;
};

struct Backend {
  /// Its words are fp32, and it serves every compute dtype.
  const Engine *fp32 = nullptr;
  /// Serves bf16 compute instead, where there is an instruction for that.
  const Engine *bf16 = nullptr;
};

extern const Backend portableBackend;
extern const Backend avx2Backend;
extern const Backend avx512Bf16Backend;

/// `isa` must be one of getSupportedIsas().
const Backend &getBackend(Isa isa);

} // namespace diecast::cpu

#endif // DIECAST_KERNELS_BACKEND_H
