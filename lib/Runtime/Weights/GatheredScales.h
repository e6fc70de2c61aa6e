// Gathers a parameter's planes, and lays its scales out as a vendor wants them.

#ifndef DIECAST_LIB_RUNTIME_WEIGHTS_GATHEREDSCALES_H
#define DIECAST_LIB_RUNTIME_WEIGHTS_GATHEREDSCALES_H

#include "Backend.h"

namespace diecast {

/// Fills `whole` with all ranks' parts of a plane of a parameter, as shards
/// hold them. Collective. Throws Error.
void gatherPlane(const WeightLayout &layout, schedule::ParameterId id,
                 size_t plane, const Backend &backend, World &world,
                 std::span<std::byte> whole);

/// As Session::gatherScales, once the weights are up to date. Collective.
ArrangedScales gatherScales(const schedule::Schedule &schedule,
                            const std::string &name, const std::string &layout,
                            bool backward, const Backend &backend,
                            World &world);

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_WEIGHTS_GATHEREDSCALES_H
