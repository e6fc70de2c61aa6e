// The driver and the GPUs that all of libDiecastHostRuntime's calls share.

#include "Process.h"

#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

#include <cstdio>
#include <map>
#include <mutex>

namespace diecast::hosted {

static thread_local std::optional<int> chosenDevice;

const gpuabi::Target *findSimulatedTarget() {
  const char *name = std::getenv("DIECAST_SIMULATE");
  if (!name || !*name)
    return nullptr;
  if (const gpuabi::Target *target = gpuabi::findTarget(name))
    return target;
  throw Error(concat("expected DIECAST_SIMULATE to be one of ",
                     gpuabi::listTargets(), ", found '", name, "'"));
}

static const cuda::Driver *openDriver() {
  const gpuabi::Target *simulated = findSimulatedTarget();
  try {
    return new cuda::Driver(simulated, /*devices=*/1,
                            simulated ? int(simulated->capability) : 0);
  } catch (const Error &error) {
    if (simulated)
      throw;
    throw Error(concat(error.what(), ". For a host's code, --simulate is "
                                     "DIECAST_SIMULATE=TARGET"));
  }
}

const cuda::Device &getDevice() {
  // None is destroyed, since modules are unloaded while the process exits.
  static const cuda::Driver *driver = openDriver();
  static auto *mutex = new std::mutex;
  static auto *devices = new std::map<int, cuda::Device>;
  int ordinal =
      chosenDevice ? *chosenDevice : driver->findCurrentDevice().value_or(0);
  std::scoped_lock lock(*mutex);
  return devices->try_emplace(ordinal, *driver, ordinal).first->second;
}

void chooseDevice(int ordinal) { chosenDevice = ordinal; }

void die(const char *message) {
  std::fflush(stdout);
  std::fprintf(stderr, "diecast: error: %s\n", message);
  std::_Exit(1);
}

} // namespace diecast::hosted
