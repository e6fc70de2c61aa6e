// Checks that a schedule can be executed.

#ifndef DIECAST_ARTIFACT_VERIFY_H
#define DIECAST_ARTIFACT_VERIFY_H

#include "diecast/Artifact/Schedule.h"

namespace diecast::schedule {

/// The most ranks that a schedule or a run may ask for.
constexpr int64_t maxRanks = 4096;

/// Checks all that does not depend on the inputs' dimensions: references,
/// dtypes, windows, and that buffers are written and groups gathered before
/// they are read. Throws Error.
void verify(const Schedule &schedule);

} // namespace diecast::schedule

#endif // DIECAST_ARTIFACT_VERIFY_H
