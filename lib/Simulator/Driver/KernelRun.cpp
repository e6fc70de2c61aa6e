// Checks a launch of a kernel, and runs it when its turn has come.

#include "Driver/Machine.h"

#include <cstring>

namespace diecast::simulator {
namespace {

class KernelRun : public Operation {
public:
  KernelRun(std::shared_ptr<const Kernel> kernel, Launch launch,
            Context &context)
      : kernel(std::move(kernel)), launch(std::move(launch)), context(context) {
  }

  std::string describe() const override { return "kernel " + kernel->name; }
  bool release() override { return false; }

  Progress advance() override {
    if (!grid) {
      auto &counters = context.machine.counters.kernels[kernel->name];
      ++counters.launches;
      grid = kernel->start(std::move(launch), context, counters);
    }
    try {
      Grid::Progress progress = grid->advance();
      if (progress == Grid::Progress::Done)
        return Progress::Done;
      return progress == Grid::Progress::Waiting ? Progress::Waiting
                                                 : Progress::Running;
    } catch (const Fault &fault) {
      throw Fault(join("device ", context.device, ": ", fault.what()));
    }
  }

private:
  std::shared_ptr<const Kernel> kernel;
  Launch launch;
  Context &context;
  std::unique_ptr<Grid> grid;
};

} // namespace

static void checkLimits(const Launch &launch, const Function &function) {
  auto checkSize = [](const char *noun, const auto &size, const auto &limit) {
    for (int axis = 0; axis < 3; ++axis)
      requireValue(size[axis] && size[axis] <= uint32_t(limit[axis]),
                   "expected a ", noun, " of 1 to ", limit[axis], " along ",
                   "xyz"[axis], ", found ", size[axis]);
  };
  checkSize("grid", launch.grid, Limits::grid);
  checkSize("block", launch.block, Limits::block);
  uint32_t threads = launch.block[0] * launch.block[1] * launch.block[2];
  requireValue(threads <= Limits::threadsPerBlock, "expected at most ",
               Limits::threadsPerBlock, " threads in a block, found ", threads);
  requireValue(
      launch.dynamicSharedBytes <= uint32_t(function.dynamicSharedLimit),
      "expected at most ", function.dynamicSharedLimit,
      " bytes of dynamic shared memory for ", function.kernel->name, ", found ",
      launch.dynamicSharedBytes, "; opt in with cuFuncSetAttribute");
}

static std::vector<std::byte> packParameters(const Kernel &kernel,
                                             void **arguments) {
  std::vector<std::byte> bytes;
  for (const auto &[offset, size] : kernel.parameters) {
    requireValue(arguments && *arguments, "expected ", kernel.parameters.size(),
                 " arguments for ", kernel.name, ", found null");
    bytes.resize(offset + size);
    std::memcpy(&bytes[offset], *arguments++, size);
  }
  return bytes;
}

KernelCall::KernelCall(Machine &machine, const CUDA_KERNEL_NODE_PARAMS &given)
    : function(given.func) {
  const Function &found = *machine.functions.get(function);
  require(!given.extra, CUDA_ERROR_NOT_SUPPORTED, "`extra` is not simulated");
  device = found.device;
  launch = {.grid = {given.gridDimX, given.gridDimY, given.gridDimZ},
            .block = {given.blockDimX, given.blockDimY, given.blockDimZ},
            .dynamicSharedBytes = given.sharedMemBytes,
            .parameters = packParameters(*found.kernel, given.kernelParams),
            .seed = machine.seed,
            .residentBlocks = machine.residentBlocks};
  checkLimits(launch, found);
  try {
    // Only to refuse a block that the kernel's directives forbid.
    KernelCounters unused;
    found.kernel->start(launch, machine.contexts[device], unused);
  } catch (const Fault &fault) {
    throw Refusal(CUDA_ERROR_INVALID_VALUE, fault.what());
  }
}

void KernelCall::enqueue(Machine &machine, CUstream stream) const {
  machine.enqueue(stream, std::make_unique<KernelRun>(
                              machine.functions.get(function)->kernel, launch,
                              machine.contexts[device]));
  machine.counters.count(&Counters::Calls::launches);
}

} // namespace diecast::simulator
