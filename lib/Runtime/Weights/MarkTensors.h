// Repeats a formatsMark as a tensor. Reading a file into a dict of tensors
// drops its metadata, and unmarked values would be encoded a second time.

#ifndef DIECAST_LIB_RUNTIME_WEIGHTS_MARKTENSORS_H
#define DIECAST_LIB_RUNTIME_WEIGHTS_MARKTENSORS_H

#include "diecast/Checkpoint/Checkpoint.h"

namespace diecast {

/// It follows the name of the tensor that is marked.
constexpr std::string_view markTensorSuffix = "_diecast_formats";

/// The bytes of a mark tensor: a checksum of `codes`, then the mark's text. Its
/// length does not depend on `codes`.
std::string printMarkTensor(std::string_view codes, const std::string &formats);

/// Turns each mark tensor back into a mark of the tensor that it lies beside.
/// Throws Error if that tensor is in memory and is not the one that was saved.
void restoreMarks(Checkpoint &checkpoint);

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_WEIGHTS_MARKTENSORS_H
