// What this process may use of its host.

#ifndef DIECAST_LIB_RUNTIME_MACHINE_H
#define DIECAST_LIB_RUNTIME_MACHINE_H

#include "cpu/Gemm.h"
#include "diecast/Artifact/Schedule.h"

namespace diecast {

/// Throws Error unless this processor runs the schedule's generated code.
void checkProcessor(const schedule::Schedule &schedule);

/// The fastest one, or that named by DIECAST_ISA. Throws Error.
cpu::Isa chooseIsa();

/// 1 for each core that this process may run on, and 0 for the others. The
/// length is the same in every process.
std::vector<int64_t> getAllowedCores();

/// This process's share of the cores. `users` is the sum of getAllowedCores
/// over the job's `processes` on this host.
int64_t countThreads(const std::vector<int64_t> &users, int64_t processes);

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_MACHINE_H
