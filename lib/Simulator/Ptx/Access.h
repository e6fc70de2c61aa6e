// A warp's checked accesses to every state space.

#ifndef DIECAST_LIB_SIMULATOR_PTX_ACCESS_H
#define DIECAST_LIB_SIMULATOR_PTX_ACCESS_H

#include "Ptx/Block.h"

namespace diecast::simulator::ptx {

using Addresses = Lanes<uint64_t>;
/// Up to 16 bytes for each lane.
using LaneBytes = Lanes<std::array<std::byte, 16>>;

Addresses getAddresses(const Warp &warp, const Address &address);
/// For an operand that must lie in shared memory, even if it is generic.
Addresses getSharedAddresses(const Warp &warp, const Address &address);

struct Transfer {
  Space space;
  Addresses addresses;
  Mask mask;
  /// A power of two up to 16.
  unsigned size;
  Via via = Via::Plain;
};

void load(Warp &warp, const Transfer &transfer, LaneBytes &into);
void store(Warp &warp, const Transfer &transfer, const LaneBytes &from);

/// These check and count an access to global memory of any size.
const std::byte *readGlobal(Context &context, int lane, uint64_t address,
                            uint64_t size, unsigned alignment);
std::byte *writeGlobal(Context &context, int lane, uint64_t address,
                       uint64_t size, unsigned alignment);

} // namespace diecast::simulator::ptx

#endif // DIECAST_LIB_SIMULATOR_PTX_ACCESS_H
