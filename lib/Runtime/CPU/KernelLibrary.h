// Loads an artifact's generated code.

#ifndef DIECAST_LIB_RUNTIME_CPU_KERNELLIBRARY_H
#define DIECAST_LIB_RUNTIME_CPU_KERNELLIBRARY_H

#include "diecast/Artifact/Artifact.h"
#include "diecast/Support/MemoryFile.h"

namespace diecast {

class KernelLibrary {
public:
  /// Throws Error.
  explicit KernelLibrary(const Artifact &artifact);
  KernelLibrary(const KernelLibrary &) = delete;
  KernelLibrary &operator=(const KernelLibrary &) = delete;
  ~KernelLibrary();

  schedule::KernelFunction get(schedule::KernelId id) const {
    return functions[id];
  }

private:
  KernelLibrary() = default;

  /// The loader knows a library by its path, so this stays open.
  std::optional<MemoryFile> file;
  void *handle = nullptr;
  std::vector<schedule::KernelFunction> functions;
};

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_CPU_KERNELLIBRARY_H
