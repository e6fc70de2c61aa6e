// Vectors of any width, and their conversions between the plain dtypes.
//
// The headers of this folder are compiled once for each instruction set. Were
// one of their functions, or an inline function of the standard library, shared
// between those copies, the linker could pick an AVX-512 copy for everyone. So
// they are all in an anonymous namespace, and the instruction set is switched
// on by a pragma after Backend.h has included the standard headers, never by a
// compiler flag.

#ifndef DIECAST_KERNELS_CPU_SIMD_VECTOR_H
#define DIECAST_KERNELS_CPU_SIMD_VECTOR_H

#include "diecast/Kernels/Backend.h"

namespace diecast::cpu {
namespace {

template <typename Element, int Lanes>
using Vector = Element __attribute__((ext_vector_type(Lanes)));

// A Target has:
//   tiles                    its row of the tile table
//   multiplyAdd(a, b, sums)  for vectors of its words
//   widenFp16, narrowToFp16  between Halves and Floats
// and may have its own decode<Element, Compute>(bytes, span); see Decode.h. One
// whose words are pairs also has pairUp, scalePairs, and the Fp32 target.
template <typename Target> using Floats = Vector<float, Target::tiles.lanes>;
template <typename Target> using Bits = Vector<uint32_t, Target::tiles.lanes>;
template <typename Target> using Halves = Vector<uint16_t, Target::tiles.lanes>;

template <typename To, typename From>
[[gnu::always_inline]] inline To bitCast(From value) {
  return __builtin_bit_cast(To, value);
}

template <typename To, typename From>
[[gnu::always_inline]] inline To convert(From value) {
  return __builtin_convertvector(value, To);
}

template <typename Value>
[[gnu::always_inline]] inline Value load(const void *address) {
  Value value;
  std::memcpy(&value, address, sizeof(Value));
  return value;
}

template <typename Value>
[[gnu::always_inline]] inline void store(void *address, Value value) {
  std::memcpy(address, &value, sizeof(Value));
}

template <int Lanes>
[[gnu::always_inline]] inline float addLanes(Vector<float, Lanes> values) {
  if constexpr (Lanes == 2)
    return values[0] + values[1];
  else
    return addLanes<Lanes / 2>(values.lo + values.hi);
}

/// Rounds to nearest even and keeps subnormals, which vcvtneps2bf16 flushes.
template <typename Target, DType Type>
[[gnu::always_inline]] inline Floats<Target> roundTo(Floats<Target> values) {
  if constexpr (Type == DType::F16) {
    return Target::widenFp16(Target::narrowToFp16(values));
  } else if constexpr (Type == DType::BF16) {
    auto bits = bitCast<Bits<Target>>(values);
    Bits<Target> rounded = bits + 0x7fffU + ((bits >> 16) & 1U);
    // Rounding would carry some NaNs to zero and cut others to infinity.
    auto isNan = (bits & 0x7fffffffU) > 0x7f800000U;
    return bitCast<Floats<Target>>((isNan ? bits | 0x00400000U : rounded) &
                                   0xffff0000U);
  } else {
    static_assert(Type == DType::F32);
    return values;
  }
}

/// The values as `Type` stores them.
template <typename Target, DType Type>
[[gnu::always_inline]] inline auto narrowTo(Floats<Target> values) {
  if constexpr (Type == DType::F16) {
    return Target::narrowToFp16(values);
  } else if constexpr (Type == DType::BF16) {
    return convert<Halves<Target>>(
        bitCast<Bits<Target>>(roundTo<Target, Type>(values)) >> 16);
  } else {
    static_assert(Type == DType::F32);
    return values;
  }
}

/// Calls `visit.operator()<Type>()` for a plain dtype known only at run time.
template <typename Visit>
[[gnu::always_inline]] inline decltype(auto) withPlainType(DType type,
                                                           Visit visit) {
  if (type == DType::BF16)
    return visit.template operator()<DType::BF16>();
  if (type == DType::F16)
    return visit.template operator()<DType::F16>();
  if (type == DType::F32)
    return visit.template operator()<DType::F32>();
  refuseDType(type, "multiply matrices of");
}

} // namespace
} // namespace diecast::cpu

#endif // DIECAST_KERNELS_CPU_SIMD_VECTOR_H
