// The names of the gather modes, as options and stats spell them.

#ifndef DIECAST_LIB_RUNTIME_GATHERMODES_H
#define DIECAST_LIB_RUNTIME_GATHERMODES_H

#include <array>

namespace diecast {

/// In the order of GatherMode.
inline constexpr std::array gatherModeNames{"auto", "direct", "collective",
                                            "staged"};

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_GATHERMODES_H
