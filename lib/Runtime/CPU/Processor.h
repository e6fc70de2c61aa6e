// Which instructions this processor runs.

#ifndef DIECAST_LIB_RUNTIME_CPU_PROCESSOR_H
#define DIECAST_LIB_RUNTIME_CPU_PROCESSOR_H

#include "diecast/Artifact/Schedule.h"
#include "diecast/Kernels/Gemm.h"

namespace diecast {

/// Throws Error unless this processor runs the schedule's generated code.
void checkProcessor(const schedule::Schedule &schedule);

/// The fastest one, or that named by DIECAST_ISA. Throws Error.
cpu::Isa chooseIsa();

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_CPU_PROCESSOR_H
