// Loads and starts the CUDA driver or the simulator.

#include "diecast/CUDA/Driver.h"

#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

#include <dlfcn.h>

#include <atomic>

namespace diecast::cuda {

Library::Library(const char *file, const char *what, const char *remedy)
    : what(what), remedy(remedy),
      handle(require(dlopen(file, RTLD_NOW | RTLD_LOCAL))) {}

void *Library::find(const char *symbol) const {
  return require(dlsym(handle, symbol));
}

void *Library::require(void *address) const {
  if (!address)
    throw Error(concat("cannot load ", what, ": ", dlerror(), "; ", remedy));
  return address;
}

Library openSimulator() {
  return {"libDiecastSimulator.so", "the simulator",
          "add Diecast's lib folder to LD_LIBRARY_PATH"};
}

static std::atomic<bool> simulatorIsClaimed;

Driver::SimulatorClaim::SimulatorClaim(bool wanted) : held(wanted) {
  if (wanted && simulatorIsClaimed.exchange(true))
    throw Error("the simulator serves one session at a time; destroy the "
                "other one first");
}

Driver::SimulatorClaim::~SimulatorClaim() {
  if (held)
    simulatorIsClaimed = false;
}

Driver::Driver(bool simulate, int devices, int capability) : claim(simulate) {
  Library library =
      simulate
          ? openSimulator()
          : Library("libcuda.so.1", "the driver of an NVIDIA GPU",
                    "install one for CUDA 12.3 or later, or pass --simulate "
                    "to run without a GPU");
  DIECAST_CUDA_FUNCTIONS(DIECAST_FIND_FUNCTION)
  if (simulate) {
    DIECAST_SIMULATOR_FUNCTIONS(DIECAST_FIND_FUNCTION)
    if (diecastSimulatorJoin(devices, capability) != 0)
      throw Error(
          concat("cannot start the simulator: ", diecastSimulatorGetFault()));
  }
  CUresult result = cuInit(0);
  if (result == CUDA_SUCCESS)
    result = cuDeviceGetCount(&numDevices);
  if (result != CUDA_SUCCESS || numDevices == 0)
    throw Error(concat("found no NVIDIA GPU to use",
                       result ? concat(" (", describe(result), ")") : "",
                       "; pass --simulate to run without one"));
}

std::optional<int> Driver::findCurrentDevice() const {
  CUcontext context = nullptr;
  CUdevice device = 0;
  if (cuCtxGetCurrent(&context) || !context || cuCtxGetDevice(&device))
    return std::nullopt;
  return device;
}

std::string Driver::describe(CUresult result) const {
  if (isSimulated() && *diecastSimulatorGetFault())
    return diecastSimulatorGetFault();
  const char *name = nullptr;
  if (cuGetErrorName(result, &name) != CUDA_SUCCESS)
    return concat("CUDA error ", int(result));
  return name;
}

void Driver::check(CUresult result, const char *action) const {
  if (result != CUDA_SUCCESS)
    throw Error(concat("cannot ", action, ": ", describe(result)));
}

} // namespace diecast::cuda
