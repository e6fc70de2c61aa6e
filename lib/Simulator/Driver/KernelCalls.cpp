// The driver's calls that load modules and launch their kernels.

#include "Simulator/Driver/Machine.h"

#include <algorithm>
#include <cstring>

using namespace diecast::simulator;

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

static void unload(Machine &machine, const Module &module) {
  for (const auto &[name, function] : module.functions)
    machine.functions.remove(function);
  for (const auto &[name, variable] : module.variables)
    machine.memory.free(*variable);
}

static std::shared_ptr<Module> load(Machine &machine, std::string_view ptx) {
  auto module = std::make_shared<Module>(machine.getCurrent().device);
  auto allocate = [&](std::string_view name, std::span<const std::byte> bytes) {
    Allocation &variable = machine.allocate(Allocation::Kind::Variable,
                                            std::max<size_t>(bytes.size(), 1));
    variable.setName(std::string(name));
    std::ranges::copy(bytes, variable.data);
    std::fill_n(variable.getStates(), bytes.size(), ByteState::Written);
    module->variables[variable.name] = &variable;
    return variable.address;
  };
  try {
    for (auto &kernel : loadProgram(ptx, machine.chip.capability, allocate)) {
      int room = Chip::defaultSharedBytes - int(kernel->staticSharedBytes);
      if (room < 0)
        throw Fault(join("expected at most 48 KiB of static shared memory in ",
                         kernel->name, ", found ", kernel->staticSharedBytes));
      CUfunction &function = module->functions[kernel->name];
      function = machine.functions.add(
          std::make_shared<Function>(module->device, std::move(kernel), room));
    }
  } catch (const Fault &fault) {
    unload(machine, *module);
    throw Refusal(CUDA_ERROR_INVALID_PTX, fault.what());
  }
  return module;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  return call(__func__, [&](Machine &machine) {
    std::string_view text = &at(static_cast<const char *>(image));
    constexpr std::string_view cubin = "\177ELF", fatbin = "\x50\xed\x55\xba";
    require(!text.starts_with(cubin) && !text.starts_with(fatbin),
            CUDA_ERROR_NO_BINARY_FOR_GPU,
            "the simulator runs PTX, and found machine code");
    at(module) = machine.modules.add(load(machine, text));
  });
}

CUresult cuModuleUnload(CUmodule handle) {
  return call(__func__, [&](Machine &machine) {
    const Module &module = *machine.modules.get(handle);
    require(module.device == machine.getCurrent().device,
            CUDA_ERROR_INVALID_CONTEXT, "expected the context of device ",
            module.device, ", which has the module, to be current");
    machine.synchronize(module.device);
    unload(machine, module);
    machine.modules.remove(handle);
  });
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module,
                             const char *name) {
  return call(__func__, [&](Machine &machine) {
    const auto &functions = machine.modules.get(module)->functions;
    auto found = functions.find(&at(name));
    require(found != functions.end(), CUDA_ERROR_NOT_FOUND,
            "the module has no '", name, "'");
    at(function) = found->second;
  });
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute,
                            int value) {
  return call(__func__, [&](Machine &machine) {
    Function &function = *machine.functions.get(handle);
    require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            CUDA_ERROR_NOT_SUPPORTED, "function attribute ", attribute,
            " is not simulated");
    int room =
        machine.chip.optInSharedBytes - int(function.kernel->staticSharedBytes);
    requireValue(0 <= value && value <= room, "expected at most ", room,
                 " bytes of dynamic shared memory for ", function.kernel->name,
                 " on sm_", machine.chip.capability, ", found ", value);
    function.dynamicSharedLimit = value;
  });
}

CUresult cuFuncGetParamInfo(CUfunction handle, size_t index, size_t *offset,
                            size_t *size) {
  return call(__func__, [&](Machine &machine) {
    const Kernel &kernel = *machine.functions.get(handle)->kernel;
    requireValue(index < kernel.parameters.size(), kernel.name, " has only ",
                 kernel.parameters.size(), " parameters");
    at(offset) = kernel.parameters[index].offset;
    if (size)
      *size = kernel.parameters[index].size;
  });
}

static void checkLimits(const Launch &launch, const Function &function) {
  auto checkSize = [](const char *noun, const auto &size, const auto &limit) {
    for (int axis = 0; axis < 3; ++axis)
      requireValue(size[axis] && size[axis] <= uint32_t(limit[axis]),
                   "expected a ", noun, " of 1 to ", limit[axis], " along ",
                   "xyz"[axis], ", found ", size[axis]);
  };
  checkSize("grid", launch.grid, Chip::grid);
  checkSize("block", launch.block, Chip::block);
  uint32_t threads = launch.block[0] * launch.block[1] * launch.block[2];
  requireValue(threads <= Chip::threadsPerBlock, "expected at most ",
               Chip::threadsPerBlock, " threads in a block, found ", threads);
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

CUresult cuLaunchKernel(CUfunction handle, unsigned gridX, unsigned gridY,
                        unsigned gridZ, unsigned blockX, unsigned blockY,
                        unsigned blockZ, unsigned sharedBytes, CUstream stream,
                        void **arguments, void **extra) {
  return call(__func__, [&](Machine &machine) {
    Context &context = machine.getCurrent();
    const Function &function = *machine.functions.get(handle);
    int streamDevice = machine.getStream(stream)->device;
    require(function.device == context.device && streamDevice == context.device,
            CUDA_ERROR_INVALID_HANDLE,
            "expected a function and a stream of the current device, ",
            context.device, ", found those of devices ", function.device,
            " and ", streamDevice);
    require(!extra, CUDA_ERROR_NOT_SUPPORTED, "`extra` is not simulated");
    Launch launch{.grid = {gridX, gridY, gridZ},
                  .block = {blockX, blockY, blockZ},
                  .dynamicSharedBytes = sharedBytes,
                  .parameters = packParameters(*function.kernel, arguments),
                  .seed = machine.seed,
                  .residentBlocks = machine.residentBlocks};
    checkLimits(launch, function);
    try {
      // Only to refuse a block that the kernel's directives forbid.
      KernelCounters unused;
      function.kernel->start(launch, context, unused);
    } catch (const Fault &fault) {
      throw Refusal(CUDA_ERROR_INVALID_VALUE, fault.what());
    }
    machine.counters.count(&Counters::Calls::launches);
    machine.enqueue(stream, std::make_unique<KernelRun>(
                                function.kernel, std::move(launch), context));
  });
}
