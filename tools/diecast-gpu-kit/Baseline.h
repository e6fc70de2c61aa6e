// The benchmark's baselines, which nvcc builds on the machine with the GPU.

#ifndef DIECAST_TOOLS_GPU_KIT_BASELINE_H
#define DIECAST_TOOLS_GPU_KIT_BASELINE_H

#include <cstdint>

/// A chain of `gemms` square Linears that take `weights` weights in turn.
struct BaselineChain {
  int size, weights, gemms, rows;
  /// Whether a weight is [n, k], and not [k, n].
  bool isTransposed;
  /// Whether weights are fp8 with a scale for each feature, and each is cast
  /// before its use. If not, they are resident in bf16.
  bool casts;
  /// The host's bf16 values of a weight, and of the input.
  const uint16_t *weight, *input;
};

// Each returns null, or what went wrong.
extern "C" {
const char *prepareBaseline(const BaselineChain *chain);
/// Returns when the GPU has finished.
const char *runBaseline();
/// Copies the result to the host, where it lasts until the next call.
const char *readBaseline(const uint16_t **result);
}

#endif // DIECAST_TOOLS_GPU_KIT_BASELINE_H
