// Carries a host's collectives from the C API to the runtime.

#ifndef DIECAST_LIB_CAPI_RANKS_H
#define DIECAST_LIB_CAPI_RANKS_H

#include "diecast-c/Ranks.h"
#include "diecast/Distributed/Collectives.h"

namespace diecast::capi {

/// Throws Error if they are incomplete.
std::shared_ptr<Collectives> unwrap(const DiecastCollectives *collectives);

} // namespace diecast::capi

#endif // DIECAST_LIB_CAPI_RANKS_H
