// Finds a function in a shared library, which then stays loaded.

#ifndef DIECAST_TOOLS_GPU_KIT_LIBRARY_H
#define DIECAST_TOOLS_GPU_KIT_LIBRARY_H

#include "diecast/Support/Error.h"

#include <dlfcn.h>

namespace diecast::kit {

template <typename Function>
Function *findFunction(const char *library, const char *name) {
  void *handle = dlopen(library, RTLD_NOW);
  void *function = handle ? dlsym(handle, name) : nullptr;
  if (!function)
    throw Error(std::string("cannot load ") + dlerror());
  return reinterpret_cast<Function *>(function);
}

} // namespace diecast::kit

#endif // DIECAST_TOOLS_GPU_KIT_LIBRARY_H
