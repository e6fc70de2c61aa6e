// Which weights the fused GEMM can read.

#ifndef DIECAST_DIALECT_IR_GEMMRULES_H
#define DIECAST_DIALECT_IR_GEMMRULES_H

#include "diecast/Numerics/Format.h"

namespace diecast {

/// Whether the weight, seen as a matrix of its rows, has at most one scale for
/// each line along `axis`, so that a scale can multiply a finished sum.
bool canContractAlong(const Encoding &weight, int64_t axis);

} // namespace diecast

#endif // DIECAST_DIALECT_IR_GEMMRULES_H
