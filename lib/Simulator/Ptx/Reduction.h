// The operations that atom, red and redux share.

#ifndef DIECAST_LIB_SIMULATOR_PTX_REDUCTION_H
#define DIECAST_LIB_SIMULATOR_PTX_REDUCTION_H

#include "Ptx/Decoder.h"

namespace diecast::simulator::ptx {

enum class Reduction : uint8_t {
  Add,
  Min,
  Max,
  And,
  Or,
  Xor,
  Inc,
  Dec,
  Exchange,
  CompareAndSwap
};

/// Puts the operation in the mode's variant, and takes the type.
Reduction takeReduction(Decoder &d);

/// `swapped` is only for a compare-and-swap.
uint64_t reduce(const Mode &mode, uint64_t old, uint64_t operand,
                uint64_t swapped = 0);

} // namespace diecast::simulator::ptx

#endif // DIECAST_LIB_SIMULATOR_PTX_REDUCTION_H
