// The arguments of the kernels that encode a weight on a GPU.
//
// The host and Kernels.cpp both include this, so it uses no standard library.

#ifndef DIECAST_LIB_RUNTIME_WEIGHTS_KERNELABI_H
#define DIECAST_LIB_RUNTIME_WEIGHTS_KERNELABI_H

#include "CUDA/OwnKernelABI.h"

namespace diecast::encoder {

/// They are consecutive, so that a thread seldom has to look for a scale.
constexpr int64_t valuesPerThread = 16;
constexpr int maxAxes = 8;

/// Which scale each element has. A tensor is a series of lines, along which the
/// scales are consecutive. By default there is one scale for all.
struct Grid {
  /// An axis over which the lines run.
  struct Axis {
    int64_t extent = 1;
    int64_t group = 1;
    /// From one group's scales to the next's.
    int64_t stride = 0;
  };

  /// The elements of a line, and those in it that share a scale.
  int64_t line = INT64_MAX;
  int64_t span = INT64_MAX;
  int32_t numAxes = 0;
  /// The innermost comes first.
  Axis outer[maxAxes - 1] = {};
};

/// A tensor of the caller's, and its scales if it has any.
struct Source {
  const void *codes = nullptr;
  const void *scales = nullptr;
  DType element = DType::F32;
  DType scaleElement = DType::F32;
  Narrowing narrowing = {};
  /// The position of the first element to read.
  int64_t first = 0;
  Grid grid = {};
};

/// A format that values are encoded in.
struct Stage {
  DType element = DType::F32;
  bool roundsScalesDown = false;
  /// Those of the whole parameter. Null if the format has none.
  float *scales = nullptr;
  Grid grid = {};
};

/// Losses, in the type that the atomic addition takes.
struct Counts {
  long long clipped, zeroed, infinite;
};

enum class Task : uint8_t {
  /// Raises each of the last stage's scales to its group's largest magnitude.
  Measure,
  /// Fills them with the source's, which is already in that format.
  TakeScales,
  /// Writes the last stage's codes and adds up the losses, where the pointers
  /// for those are not null.
  Encode,
};

/// Of `passOverValues`, which takes `count` elements of a parameter from
/// position `first`.
struct Pass {
  Task task = Task::Encode;
  bool goesThroughStorage = false;
  int64_t first = 0;
  int64_t count = 0;
  Source source = {};
  Stage storage = {};
  Stage last = {};
  void *codes = nullptr;
  Counts *storageLosses = nullptr;
  Counts *lastLosses = nullptr;
};

/// Of `finishScales`, which turns maxima into scales in place.
struct Scales {
  float *grid = nullptr;
  /// Takes their exponents. Null unless the scales are E8M0.
  uint8_t *bytes = nullptr;
  int64_t count = 0;
  ScaleRule rule = {};
  /// False if they are scales already.
  bool areMaxima = true;
};

} // namespace diecast::encoder

#endif // DIECAST_LIB_RUNTIME_WEIGHTS_KERNELABI_H
