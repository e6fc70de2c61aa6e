// The subcommands of `diecast-gpu-kit`. Each throws Error if it finds a fault.

#ifndef DIECAST_TOOLS_GPU_KIT_COMMANDS_H
#define DIECAST_TOOLS_GPU_KIT_COMMANDS_H

#include "diecast/Runtime/Session.h"

namespace diecast::kit {

using Path = std::filesystem::path;

/// Prints the first GPU's capability, the number of GPUs, and its name.
void describeDevice();

/// Checks the Linears that the file `layers` lists, at rows for every tile.
void checkGemms(const Artifact &artifact, const SessionOptions &options,
                const Path &layers);

/// Writes a language model's logits, for `checkModel` to compare with.
void recordModel(const Artifact &artifact, const Path &logits);

/// Allows an error against `exact` of 1e-4, or 1.5 times that of `peer`.
void checkModel(const Artifact &artifact, const SessionOptions &options,
                const Path &exact, const Path &peer);

/// Times a chain of square Linears, and the same in the library `baseline`
/// unless that is empty.
void runBenchmark(const Artifact &artifact, const SessionOptions &options,
                  const Path &baseline);

} // namespace diecast::kit

#endif // DIECAST_TOOLS_GPU_KIT_COMMANDS_H
