// The permutation of shared memory that bulk copies and wgmma agree on.

#ifndef DIECAST_LIB_SIMULATOR_PTX_SWIZZLE_H
#define DIECAST_LIB_SIMULATOR_PTX_SWIZZLE_H

#include <cstdint>

namespace diecast::simulator::ptx {

/// Exchanges the 16-byte pieces within each `span` bytes (32, 64 or 128),
/// according to which 128 bytes they are in. A span of 16 or 0 changes nothing.
inline uint64_t swizzle(uint64_t address, unsigned span) {
  return span ? address ^ (address >> 3 & (span - 16)) : address;
}

} // namespace diecast::simulator::ptx

#endif // DIECAST_LIB_SIMULATOR_PTX_SWIZZLE_H
