// A kernel with its grid and arguments, ready for a stream or a graph.

#ifndef DIECAST_LIB_RUNTIME_CUDA_KERNELCALL_H
#define DIECAST_LIB_RUNTIME_CUDA_KERNELCALL_H

#include "diecast/CUDA/Driver.h"

#include <vector>

namespace diecast::cuda {

struct KernelCall {
  /// Null if there is nothing to launch.
  CUfunction function = nullptr;
  unsigned blocks = 0;
  unsigned threads = 0;
  unsigned sharedBytes = 0;
  std::vector<uint64_t> arguments;

  bool operator==(const KernelCall &) const = default;

  /// As the driver takes it. The result points into `pointers`, which points
  /// into this.
  CUDA_KERNEL_NODE_PARAMS describe(std::vector<void *> &pointers) const {
    pointers.clear();
    // The driver only copies from them, though its signature has no const.
    for (const uint64_t &argument : arguments)
      pointers.push_back(const_cast<uint64_t *>(&argument));
    return {.func = function,
            .gridDimX = blocks,
            .gridDimY = 1,
            .gridDimZ = 1,
            .blockDimX = threads,
            .blockDimY = 1,
            .blockDimZ = 1,
            .sharedMemBytes = sharedBytes,
            .kernelParams = pointers.data()};
  }

  /// It needs the device's Scope, and throws Error.
  void launch(const Driver &driver, CUstream stream) const {
    std::vector<void *> pointers;
    driver.check(driver.cuLaunchKernel(
                     function, blocks, 1, 1, threads, 1, 1, sharedBytes, stream,
                     describe(pointers).kernelParams, nullptr),
                 "launch a kernel");
  }
};

} // namespace diecast::cuda

#endif // DIECAST_LIB_RUNTIME_CUDA_KERNELCALL_H
