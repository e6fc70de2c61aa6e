// The ways in which ranks gather, and their names in options and stats.

#ifndef DIECAST_DISTRIBUTED_GATHERMODE_H
#define DIECAST_DISTRIBUTED_GATHERMODE_H

#include <array>
#include <cstdint>

namespace diecast {

/// How ranks get at each other's rows: by reading the owner's memory, by an
/// all-gather per group or, on GPUs, by copies that kernels wait for shard by
/// shard. Auto is Collective unless ranks can read each other's memory; then it
/// is Direct, or on GPUs Staged for the parameters that are read more than
/// once.
enum class GatherMode : uint8_t { Auto, Direct, Collective, Staged };

/// In the order of GatherMode.
inline constexpr std::array gatherModeNames{"auto", "direct", "collective",
                                            "staged"};

} // namespace diecast

#endif // DIECAST_DISTRIBUTED_GATHERMODE_H
