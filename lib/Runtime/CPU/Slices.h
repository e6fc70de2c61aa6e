// Runs a generated kernel a little at a time, so that it can be interrupted.

#ifndef DIECAST_LIB_RUNTIME_CPU_SLICES_H
#define DIECAST_LIB_RUNTIME_CPU_SLICES_H

#include "diecast/Support/Interruption.h"

namespace diecast {

/// Calls `kernel(part, parts)` for slices that make up the given part. Part p
/// of n has the tiles from p / n of them all, so it is parts 2p and 2p + 1 of
/// 2n, and no tile's bits change. Nothing tells how long a kernel takes, so the
/// slices start small and double for as long as they are quick.
template <typename Kernel>
void runInSlices(int64_t part, int64_t parts, const Kernel &kernel) {
  constexpr int64_t units = 1024, quickMilliseconds = 10;
  int64_t time = Interruption::getTime();
  for (int64_t done = 0, size = 1; done < units;) {
    kernel((part * units + done) / size, parts * units / size);
    done += size;
    int64_t start = std::exchange(time, Interruption::getTime());
    if (time - start < quickMilliseconds && done % (2 * size) == 0)
      size *= 2;
    if (time != start)
      Interruption::poll();
  }
}

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_CPU_SLICES_H
