// Shares a host's cores among the processes of a job.

#include "diecast/Distributed/Cores.h"

#include "diecast/Support/Arithmetic.h"

#include <omp.h>
#include <sched.h>

#include <algorithm>
#include <fstream>
#include <optional>

namespace diecast {

std::vector<int64_t> getAllowedCores() {
  std::vector<int64_t> cores(CPU_SETSIZE, 1);
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof(set), &set) == 0)
    for (size_t core = 0; core < cores.size(); ++core)
      cores[core] = CPU_ISSET(core, &set) != 0;
  return cores;
}

/// A container may see every core, and yet be given the time of only a few.
static std::optional<int64_t> getCoreQuota() {
  int64_t quota = 0, period = 0;
  std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period;
  if (quota <= 0 || period <= 0)
    return std::nullopt;
  return divideUp(quota, period);
}

int64_t countThreads(const std::vector<int64_t> &users, int64_t processes) {
  std::vector<int64_t> allowed = getAllowedCores();
  // The head start keeps three thirds from adding up to less than one.
  double share = 1e-6;
  for (size_t core = 0; core < allowed.size(); ++core)
    if (allowed[core] && users[core])
      share += 1.0 / users[core];
  int64_t threads = std::min<int64_t>(int64_t(share), omp_get_max_threads());
  if (std::optional<int64_t> quota = getCoreQuota())
    threads = std::min(threads, *quota / processes);
  return std::max<int64_t>(threads, 1);
}

} // namespace diecast
