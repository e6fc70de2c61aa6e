// The kernel for what an Update has to copy.

#ifndef DIECAST_LIB_RUNTIME_CUDA_UPDATEKERNEL_H
#define DIECAST_LIB_RUNTIME_CUDA_UPDATEKERNEL_H

#include "CUDA/KernelCall.h"
#include "Plan/Plan.h"
#include "diecast/CUDA/Device.h"

namespace diecast::cuda {

/// A kernel, and no cuMemcpy2D, so that a graph has one kind of node, whose
/// addresses and extents can all be changed.
class UpdateKernel {
public:
  /// Throws Error.
  explicit UpdateKernel(const Device &device);

  /// Leaves `call` without a function if there is nothing to copy. `addresses`
  /// has one for each buffer.
  void bind(const PlannedUpdate &update,
            const std::vector<CUdeviceptr> &addresses, KernelCall &call) const;

private:
  Owned<CUmodule> module;
  CUfunction function = nullptr;
};

} // namespace diecast::cuda

#endif // DIECAST_LIB_RUNTIME_CUDA_UPDATEKERNEL_H
