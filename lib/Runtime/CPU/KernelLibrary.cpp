// Loads an artifact's generated code.

#include "CPU/KernelLibrary.h"

#include "CPU/Processor.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

#include <dlfcn.h>

namespace diecast {

// Delegating makes the destructor run if this throws.
KernelLibrary::KernelLibrary(const Artifact &artifact) : KernelLibrary() {
  checkProcessor(artifact.schedule);
  if (artifact.schedule.kernels.empty())
    return;

  // From memory, so that the code that runs is the code whose checksum was
  // checked, and no folder needs to be writable or executable.
  std::string path = file.emplace("the kernels", artifact.library).getPath();

  // Kernels call libm without linking it, and a host such as Python may have
  // loaded it privately.
  dlopen("libm.so.6", RTLD_NOW | RTLD_GLOBAL);
  handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!handle)
    throw Error(concat("cannot load the artifact's kernels: ", dlerror(),
                       "; compile the model on this machine"));
  for (const schedule::Kernel &kernel : artifact.schedule.kernels) {
    void *address = dlsym(handle, kernel.symbol.c_str());
    if (!address)
      throw Error(concat("the artifact has no kernel '", kernel.symbol,
                         "'; compile the model again"));
    functions.push_back(reinterpret_cast<schedule::KernelFunction>(address));
  }
}

KernelLibrary::~KernelLibrary() {
  if (handle)
    dlclose(handle);
}

} // namespace diecast
