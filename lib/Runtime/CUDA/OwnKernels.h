// Loads and launches the runtime's own kernels that are written in C++.

#ifndef DIECAST_LIB_RUNTIME_CUDA_OWNKERNELS_H
#define DIECAST_LIB_RUNTIME_CUDA_OWNKERNELS_H

#include "diecast/CUDA/Device.h"

namespace diecast::cuda {

/// Those of one source file, on one device. Members throw Error.
class OwnKernels {
public:
  OwnKernels(const Device &device, const char *ptx);

  CUfunction find(const char *name) const;

  /// On at least `threads` threads, if there are any. It needs the Scope.
  void launch(CUfunction function, int64_t threads,
              std::initializer_list<void *> arguments, CUstream stream) const;

private:
  const Device &device;
  Owned<CUmodule> module;
};

} // namespace diecast::cuda

#endif // DIECAST_LIB_RUNTIME_CUDA_OWNKERNELS_H
