// A launch of a kernel, as a stream or a graph holds it.

#ifndef DIECAST_LIB_SIMULATOR_DRIVER_KERNELRUN_H
#define DIECAST_LIB_SIMULATOR_DRIVER_KERNELRUN_H

#include "Driver/Error.h"
#include "Program.h"

namespace diecast::simulator {

class Machine;

/// It has its own copy of the arguments.
struct KernelCall {
  /// Throws Refusal for a launch that CUDA refuses.
  KernelCall(Machine &machine, const CUDA_KERNEL_NODE_PARAMS &given);

  /// Throws Refusal if the kernel's module has been unloaded.
  void enqueue(Machine &machine, CUstream stream) const;

  CUfunction function;
  int device = 0;
  Launch launch;
};

} // namespace diecast::simulator

#endif // DIECAST_LIB_SIMULATOR_DRIVER_KERNELRUN_H
