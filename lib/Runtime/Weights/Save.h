// Writes a session's weights as it holds them.

#ifndef DIECAST_LIB_RUNTIME_WEIGHTS_SAVE_H
#define DIECAST_LIB_RUNTIME_WEIGHTS_SAVE_H

#include "Backend.h"

namespace diecast {

/// As Session::saveWeights. Collective. Throws Error.
void saveWeights(const schedule::Schedule &schedule, const Backend &backend,
                 World &world, const std::string &path);

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_WEIGHTS_SAVE_H
