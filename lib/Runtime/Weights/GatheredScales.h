// Gathers one parameter's scales, and lays them out as a vendor wants them.

#ifndef DIECAST_LIB_RUNTIME_WEIGHTS_GATHEREDSCALES_H
#define DIECAST_LIB_RUNTIME_WEIGHTS_GATHEREDSCALES_H

#include "Backend.h"

namespace diecast {

/// Fills `grid` with all ranks' scales of a parameter, as shards hold them.
/// Collective. Throws Error.
void gatherScaleGrid(const WeightLayout &layout, schedule::ParameterId id,
                     const Backend &backend, World &world,
                     std::span<std::byte> grid);

/// As Session::gatherScales, once the weights are up to date. Collective.
ArrangedScales gatherScales(const schedule::Schedule &schedule,
                            const std::string &name, const std::string &layout,
                            bool backward, const Backend &backend,
                            World &world);

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_WEIGHTS_GATHEREDSCALES_H
