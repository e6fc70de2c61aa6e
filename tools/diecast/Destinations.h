// Checks what a command is to write against what it reads.

#ifndef DIECAST_TOOLS_DIECAST_DESTINATIONS_H
#define DIECAST_TOOLS_DIECAST_DESTINATIONS_H

#include "Commands.h"

namespace diecast {

/// The model's files, its policy's, and those of its weights.
std::vector<std::filesystem::path> listSources(const Arguments &arguments);

/// Each throws Error if an output of that command would replace a source. The
/// last two also narrow the umask, so that a new output is no more readable
/// than the values that it is made from.
void prepareText(const Arguments &arguments);
void prepareArtifact(const Arguments &arguments);
void prepareRun(const Arguments &arguments);

} // namespace diecast

#endif // DIECAST_TOOLS_DIECAST_DESTINATIONS_H
