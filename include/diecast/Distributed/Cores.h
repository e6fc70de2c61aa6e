// Shares a host's cores among the processes of a job.

#ifndef DIECAST_DISTRIBUTED_CORES_H
#define DIECAST_DISTRIBUTED_CORES_H

#include <cstdint>
#include <vector>

namespace diecast {

/// 1 for each core that this process may run on, and 0 for the others. The
/// length is the same in every process.
std::vector<int64_t> getAllowedCores();

/// This process's share of the cores. `users` is the sum of getAllowedCores
/// over the job's `processes` on this host.
int64_t countThreads(const std::vector<int64_t> &users, int64_t processes);

} // namespace diecast

#endif // DIECAST_DISTRIBUTED_CORES_H
