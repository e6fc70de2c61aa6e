// Memory that all processes of a world map, if they are on one host.

#ifndef DIECAST_LIB_DISTRIBUTED_SHAREDMEMORY_H
#define DIECAST_LIB_DISTRIBUTED_SHAREDMEMORY_H

#include "diecast/Distributed/World.h"

namespace diecast {

class SharedMemory {
public:
  /// Gives each rank a part of `bytes`. Collective: it succeeds in all
  /// processes or in none.
  SharedMemory(World &world, int64_t bytes);
  SharedMemory(const SharedMemory &) = delete;
  ~SharedMemory();

  /// What it would have needed, or empty if it has succeeded.
  const std::string &getObstacle() const { return obstacle; }
  std::byte *getPart(int64_t rank) const { return base + rank * stride; }

private:
  /// Returns an errno, or 0.
  int map(int file, int64_t rank);

  int64_t stride;
  int64_t total;
  std::byte *base = nullptr;
  std::string obstacle;
};

} // namespace diecast

#endif // DIECAST_LIB_DISTRIBUTED_SHAREDMEMORY_H
