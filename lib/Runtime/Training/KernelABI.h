// The arguments of the kernels that serve masters and gradients on a GPU.
//
// The host and Kernels.cpp both include this, so it uses no standard library.

#ifndef DIECAST_LIB_RUNTIME_TRAINING_KERNELABI_H
#define DIECAST_LIB_RUNTIME_TRAINING_KERNELABI_H

#include "CUDA/OwnKernelABI.h"

namespace diecast::training {

/// Of `hashValues`, which adds a hash of each value and its position to `sum`.
/// A sum is the same in whatever order the threads run.
struct Hash {
  const void *values = nullptr;
  DType type = DType::F32;
  int64_t count = 0;
  /// The position of the first value, among those of all masters.
  int64_t first = 0;
  long long *sum = nullptr;
};

/// Of `storeQuotients`, which does what storeMean does with one term.
struct Quotients {
  const void *sums = nullptr;
  DType reduce = DType::F32;
  int64_t count = 0;
  float divisor = 1;
  void *results = nullptr;
  DType type = DType::F32;
};

} // namespace diecast::training

#endif // DIECAST_LIB_RUNTIME_TRAINING_KERNELABI_H
