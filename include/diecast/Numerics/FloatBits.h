// Chooses the bit patterns of a dtype.

#ifndef DIECAST_NUMERICS_FLOATBITS_H
#define DIECAST_NUMERICS_FLOATBITS_H

#include "diecast/Numerics/BitPatterns.h"
#include "diecast/Numerics/DType.h"

#include <algorithm>
#include <bit>

namespace diecast {

/// Calls `function` with the FloatBits of a plain or fp8 type.
template <typename Function> auto withFloatBits(DType type, Function function) {
  switch (type) {
  case DType::BF16:
    return function(BF16Bits());
  case DType::F16:
    return function(F16Bits());
  case DType::E4M3:
    return function(E4M3Bits());
  case DType::E5M2:
    return function(E5M2Bits());
  case DType::E4M3FNUZ:
    return function(E4M3FNUZBits());
  default:
    return function(F32Bits());
  }
}

} // namespace diecast

#endif // DIECAST_NUMERICS_FLOATBITS_H
