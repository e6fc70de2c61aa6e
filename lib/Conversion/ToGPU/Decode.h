// The kernel that decodes a parameter, whole or the rows that are asked for.

#ifndef DIECAST_CONVERSION_TOGPU_DECODE_H
#define DIECAST_CONVERSION_TOGPU_DECODE_H

#include "ToGPU/Emit/Kernel.h"

namespace diecast::emit {

constexpr int64_t decodeThreads = 256;

/// Each thread gives one element of the result. The kernel takes the indices if
/// `looksUp`, the result, and the result's number of elements.
void emitDecode(Kernel &kernel, const Encoding &encoding, mlir::Type resultType,
                bool looksUp);

} // namespace diecast::emit

#endif // DIECAST_CONVERSION_TOGPU_DECODE_H
