// Tells from the environment which launcher started this process.

#ifndef DIECAST_DISTRIBUTED_LAUNCHER_H
#define DIECAST_DISTRIBUTED_LAUNCHER_H

#include <cstdint>
#include <optional>

namespace diecast {

/// The rank that Open MPI's mpirun gave this process, if it started it.
std::optional<int64_t> getLauncherRank();

/// Whether sessions are ranks of mpirun's job. They are not if DIECAST_REPLICAS
/// asks that each process run a whole model of its own.
bool joinsMpiJob();

/// Throws Error if this is one of several processes of a launcher whose job
/// sessions cannot join, unless DIECAST_REPLICAS is set. Each would otherwise
/// take itself for rank 0 of 1.
void refuseOtherLaunchers();

/// This process's place among those that any launcher started on its host, or
/// 0.
int64_t getLocalRank();

} // namespace diecast

#endif // DIECAST_DISTRIBUTED_LAUNCHER_H
