// The driver and the GPUs that all of libDiecastHostRuntime's calls share.

#ifndef DIECAST_LIB_RUNTIME_HOSTED_PROCESS_H
#define DIECAST_LIB_RUNTIME_HOSTED_PROCESS_H

#include "diecast/CUDA/Device.h"

#include <exception>

namespace diecast::hosted {

/// The simulator's GPU that DIECAST_SIMULATE names, or null for the driver.
const gpuabi::Target *findSimulatedTarget();

/// The GPU that this thread has chosen, or else that of its context, or else
/// the first. It lives until the process ends.
const cuda::Device &getDevice();
void chooseDevice(int ordinal);

/// Compiled code has no way to take an error, so this ends the process.
[[noreturn]] void die(const char *message);

template <typename Work> auto orDie(const Work &work) noexcept {
  try {
    return work();
  } catch (const std::exception &error) {
    die(error.what());
  }
}

/// Calls `work` with this thread's GPU, in that GPU's context.
template <typename Work> auto onDevice(const Work &work) noexcept {
  return orDie([&] {
    const cuda::Device &device = getDevice();
    cuda::Device::Scope scope(device);
    return work(device);
  });
}

} // namespace diecast::hosted

#endif // DIECAST_LIB_RUNTIME_HOSTED_PROCESS_H
