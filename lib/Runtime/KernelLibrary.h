// Loads an artifact's generated code.

#ifndef DIECAST_LIB_RUNTIME_KERNELLIBRARY_H
#define DIECAST_LIB_RUNTIME_KERNELLIBRARY_H

#include "diecast/Artifact/Artifact.h"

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

  /// The loader knows a library by its path, which holds this number. It stays
  /// open so that no other library gets the same path.
  int descriptor = -1;
  void *handle = nullptr;
  std::vector<schedule::KernelFunction> functions;
};

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_KERNELLIBRARY_H
