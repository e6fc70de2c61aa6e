// What the ops on encoded weights share on one GPU.

#ifndef DIECAST_LIB_RUNTIME_HOSTED_OPGPU_H
#define DIECAST_LIB_RUNTIME_HOSTED_OPGPU_H

#include "Weights/EncodingKernels.h"
#include "diecast/Runtime/WeightOp.h"

namespace diecast {

namespace cuda {

/// The simulator takes one Driver at a time, so hosted ops share theirs.
std::shared_ptr<const Driver> getSharedDriver(bool simulate, int capability);

/// What a generated kernel finds through its arguments, for a whole weight.
struct LaunchTables {
  /// That of the input, and then that of the codes.
  CUtensorMap maps[2] = {};
  gpuabi::Shard shard;
  gpuabi::Status status;
};

} // namespace cuda

class WeightOp::Gpu {
public:
  /// In the simulator if there is a `simulated` target. Throws Error.
  Gpu(int ordinal, const gpuabi::Target *simulated);

  // The rest needs the device's Scope, and throws Error.

  /// Throws unless this GPU's kernels can reach `data`.
  void checkReaches(const char *name, const void *data) const;

  /// Queues a kernel that writes `tables` from its own arguments. A captured
  /// stream keeps those, as it would not keep the source of a copy.
  void writeTables(CUdeviceptr to, cuda::LaunchTables tables,
                   CUstream stream) const;
  /// Queues a kernel that traps if `status` has a failure. The host learns of
  /// that as it does of a failed assertion in any other library's kernel.
  void trapOnFailure(CUdeviceptr status, CUstream stream) const;

  const std::shared_ptr<const cuda::Driver> driver;
  const cuda::Device device;
  const gpuabi::Target &target;
  const cuda::EncodingKernels encoding;

private:
  cuda::OwnKernels kernels;
  CUfunction writer, trap;
};

/// An op on a GPU.
class GpuOp : public WeightOp {
protected:
  GpuOp(OpShape shape, std::shared_ptr<const Gpu> gpu)
      : WeightOp(std::move(shape)), gpu(std::move(gpu)) {}

  Losses compute(const Operands &operands) const final;
  /// The same, in the device's Scope.
  virtual Losses queue(const Operands &operands, CUdeviceptr workspace,
                       CUstream stream) const = 0;

  const std::shared_ptr<const Gpu> gpu;
};

std::unique_ptr<WeightOp>
createGpuEncodingOp(OpShape shape, std::shared_ptr<const WeightOp::Gpu> gpu);
std::unique_ptr<WeightOp>
createCompiledOp(OpShape shape, std::shared_ptr<const WeightOp::Gpu> gpu,
                 Artifact artifact);

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_HOSTED_OPGPU_H
