// What the simulator's library exports beside the CUDA driver API and NCCL's.

#ifndef DIECAST_SIMULATOR_SIMULATOR_H
#define DIECAST_SIMULATOR_SIMULATOR_H

#include <cstdint>

extern "C" {

/// Begins afresh with `devices` devices of a compute capability such as 80, 89
/// or 90. Call it before cuInit. Returns 0, or 1 after setting the fault.
int diecastSimulatorReset(int devices, int capability);

/// The same, but it keeps a machine that has these devices and on which the
/// program holds a context, since that has the program's own buffers.
int diecastSimulatorJoin(int devices, int capability);

/// Why the last call that failed did so. Never null.
const char *diecastSimulatorGetFault();

/// Gives the allocation at `address` a name, for faults and counters.
void diecastSimulatorName(uint64_t address, const char *name);

/// Makes `size` bytes of the program's own at `data` memory of a device, for a
/// library such as PyTorch that cannot allocate there. They count as written.
/// Returns their address on the device, or 0 after setting the fault.
uint64_t diecastSimulatorAdopt(int device, void *data, uint64_t size);
/// Ends that, unless the device's context or the machine has ended first.
/// Returns false, and does nothing, while the device has work queued.
bool diecastSimulatorGiveBack(uint64_t address, const void *data);

/// The counters as a JSON object, valid until the next call. docs/simulator.md
/// lists its keys.
const char *diecastSimulatorGetCounters();
void diecastSimulatorClearCounters();
/// While paused, calls do not add to the counters of launches,
/// synchronizations, allocations and copies to or from the host.
void diecastSimulatorPauseCounters(bool paused);
}

#endif // DIECAST_SIMULATOR_SIMULATOR_H
