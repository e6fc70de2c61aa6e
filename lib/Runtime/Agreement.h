// Checks that all processes of a job are about to run the same thing.

#ifndef DIECAST_LIB_RUNTIME_AGREEMENT_H
#define DIECAST_LIB_RUNTIME_AGREEMENT_H

#include "diecast/Checkpoint/SavedWeights.h"
#include "diecast/Distributed/World.h"
#include "diecast/Runtime/Session.h"

namespace diecast {

/// Compares hashes of the model, the policy, the layout and the options that
/// must match. The schedule has been verified. Collective. Throws Error.
void checkAgreement(const Artifact &artifact, const SessionOptions &options,
                    World &world);

/// Throws on every rank if samples of the processes' saved parameters differ.
void checkSameWeights(const schedule::Schedule &schedule,
                      const SavedWeights &saved, World &world);

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_AGREEMENT_H
