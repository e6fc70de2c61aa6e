// The driver's calls that load modules and launch their kernels.

#include "Driver/Machine.h"

#include <algorithm>

using namespace diecast::simulator;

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
      int room = Limits::defaultSharedBytes - int(kernel->staticSharedBytes);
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
        machine.chip.getSharedBytes() - int(function.kernel->staticSharedBytes);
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

CUresult cuLaunchKernel(CUfunction handle, unsigned gridX, unsigned gridY,
                        unsigned gridZ, unsigned blockX, unsigned blockY,
                        unsigned blockZ, unsigned sharedBytes, CUstream stream,
                        void **arguments, void **extra) {
  return call(__func__, [&](Machine &machine) {
    int device = machine.getCurrent().device;
    int functionDevice = machine.functions.get(handle)->device;
    int streamDevice = machine.getStream(stream)->device;
    require(functionDevice == device && streamDevice == device,
            CUDA_ERROR_INVALID_HANDLE,
            "expected a function and a stream of the current device, ", device,
            ", found those of devices ", functionDevice, " and ", streamDevice);
    KernelCall(machine, {handle, gridX, gridY, gridZ, blockX, blockY, blockZ,
                         sharedBytes, arguments, extra, nullptr, nullptr})
        .enqueue(machine, stream);
  });
}
