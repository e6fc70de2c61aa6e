// Finds where the caller's memory lies.

#ifndef DIECAST_LIB_RUNTIME_CUDA_POINTERS_H
#define DIECAST_LIB_RUNTIME_CUDA_POINTERS_H

#include "diecast/CUDA/Device.h"

namespace diecast::cuda {

enum class Place : uint8_t { Nowhere, Pageable, Pinned, Device };

struct Location {
  Place place = Place::Nowhere;
  /// Of the GPU, if that is the place.
  int ordinal = 0;
};

/// These need a Scope, and throw Error.
Location locate(const Driver &driver, const void *data);
/// The same for the tensor `name`, which may be on no GPU but `device`.
Place findPlace(const Device &device, const std::string &name,
                const void *data);
[[noreturn]] void refuseOtherGpu(const Device &device, const std::string &name,
                                 int ordinal);

} // namespace diecast::cuda

#endif // DIECAST_LIB_RUNTIME_CUDA_POINTERS_H
