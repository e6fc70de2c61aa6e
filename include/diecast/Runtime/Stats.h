// A session's figures under the keys of `--stats`.

#ifndef DIECAST_RUNTIME_STATS_H
#define DIECAST_RUNTIME_STATS_H

#include "diecast/Runtime/Session.h"

namespace diecast {

/// A JSON object, which begins with `times`.
std::string
printStats(const schedule::Schedule &schedule, const SessionFigures &figures,
           const std::vector<std::pair<const char *, double>> &times = {});

} // namespace diecast

#endif // DIECAST_RUNTIME_STATS_H
