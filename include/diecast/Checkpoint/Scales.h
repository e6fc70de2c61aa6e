// Finds the scales beside a tensor, and which values each one covers.

#ifndef DIECAST_CHECKPOINT_SCALES_H
#define DIECAST_CHECKPOINT_SCALES_H

#include "diecast/Checkpoint/Config.h"
#include "diecast/Checkpoint/SavedTensor.h"

namespace diecast {

/// The names that the scales of `codes` can have, if it is saved as `name`.
std::vector<std::string> listScaleNames(const std::string &name,
                                        const FileTensor &codes);

/// The names of what only a scheme that Diecast lacks puts beside `name`.
std::vector<std::string> listForeignNames(const std::string &name);

/// Checks that the config agrees with an fp8 part. Throws Error.
void checkMethod(const SavedPart &part, const Config &config, bool hasScale);

/// Sets the group and format of a part that has scales, from their shape and
/// the config. Throws Error unless there is exactly one reading.
void interpretScales(SavedPart &part, const Quantization &quantization);

/// Reads scales of any dtype that interpretScales accepts.
void readScaleValues(const FileTensor &scales, int64_t first,
                     std::span<float> values);

} // namespace diecast

#endif // DIECAST_CHECKPOINT_SCALES_H
