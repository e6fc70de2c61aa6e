// What kernels find through their arguments: lists of shards, and tensor maps.

#ifndef DIECAST_LIB_RUNTIME_CUDA_TABLES_H
#define DIECAST_LIB_RUNTIME_CUDA_TABLES_H

#include "diecast/CUDA/Device.h"

#include <map>
#include <span>
#include <unordered_map>

namespace diecast::cuda {

/// Of the matrix at `data`. It is zero if there is no box or no row.
CUtensorMap encodeMap(const Driver &driver, const schedule::Box &box,
                      CUdeviceptr data, int64_t bytes);

/// A table is uploaded once, and found again by its contents. So shapes that
/// take turns, such as a prompt's and a decoding step's, upload nothing.
/// Members need the device's Scope, and throw Error.
class Tables {
public:
  explicit Tables(const Device &device)
      : driver(device.driver), memory(device, "tables") {}

  /// Makes room for tables of `bytes` in all. Call it before adding any.
  void reserve(int64_t bytes) { memory.reserve(bytes); }

  /// The address of a table with these contents, once `upload` has succeeded.
  template <typename Item> CUdeviceptr add(const std::vector<Item> &items) {
    return addBytes({reinterpret_cast<const char *>(items.data()),
                     items.size() * sizeof(Item)});
  }

  /// What encodeMap gives.
  CUtensorMap getMap(const schedule::Box &box, CUdeviceptr data, int64_t bytes);

  /// Queues the copy of those that are new. If they do not fit, it makes room
  /// instead and returns false, and every table has to be added again.
  bool upload(CUstream stream);
  /// Gives up all addresses.
  void clear();

private:
  CUdeviceptr addBytes(std::string contents);

  const Driver &driver;
  DeviceMemory memory;
  /// What `memory` is to hold, and how much of that it does.
  std::string image;
  int64_t uploadedBytes = 0;
  std::unordered_map<std::string, int64_t> offsets;
  /// By address, bytes and box.
  std::map<std::array<int64_t, 5>, CUtensorMap> maps;
};

} // namespace diecast::cuda

#endif // DIECAST_LIB_RUNTIME_CUDA_TABLES_H
