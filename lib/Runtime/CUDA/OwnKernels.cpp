// Loads and launches the runtime's own kernels that are written in C++.

#include "CUDA/OwnKernels.h"

#include "CUDA/OwnKernelABI.h"
#include "diecast/Support/Arithmetic.h"

namespace diecast::cuda {

constexpr const char *loading = "load the runtime's kernels";

OwnKernels::OwnKernels(const Device &device, const char *ptx) : device(device) {
  Device::Scope scope(device);
  CUmodule loaded = nullptr;
  device.driver.check(device.driver.cuModuleLoadData(&loaded, ptx), loading);
  module = {loaded, device.getDeleter(device.driver.cuModuleUnload)};
}

CUfunction OwnKernels::find(const char *name) const {
  Device::Scope scope(device);
  CUfunction function = nullptr;
  device.driver.check(
      device.driver.cuModuleGetFunction(&function, module.get(), name),
      loading);
  return function;
}

void OwnKernels::launch(CUfunction function, int64_t threads,
                        std::initializer_list<void *> arguments,
                        CUstream stream) const {
  if (threads == 0)
    return;
  // The driver only reads the list.
  device.driver.check(device.driver.cuLaunchKernel(
                          function, divideUp(threads, threadsPerBlock), 1, 1,
                          threadsPerBlock, 1, 1, 0, stream,
                          const_cast<void **>(arguments.begin()), nullptr),
                      "launch a kernel");
}

} // namespace diecast::cuda
