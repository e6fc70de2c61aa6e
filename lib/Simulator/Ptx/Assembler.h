// Flattens a kernel and the functions that it calls into one list.

#ifndef DIECAST_LIB_SIMULATOR_PTX_ASSEMBLER_H
#define DIECAST_LIB_SIMULATOR_PTX_ASSEMBLER_H

#include "Ptx/Symbols.h"

namespace diecast::simulator::ptx {

Code assemble(const Module &module, const Function &kernel,
              const Globals &globals);

} // namespace diecast::simulator::ptx

#endif // DIECAST_LIB_SIMULATOR_PTX_ASSEMBLER_H
