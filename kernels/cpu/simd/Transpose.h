// The microkernel that transposes a matrix of words.

#ifndef DIECAST_KERNELS_CPU_SIMD_TRANSPOSE_H
#define DIECAST_KERNELS_CPU_SIMD_TRANSPOSE_H

#include "simd/Vector.h"

namespace diecast::cpu {
namespace {

/// Takes turns between `a` and `b`, from lane `First` on.
template <int First, typename Values, int... Index>
[[gnu::always_inline]] inline Values
interleave(Values a, Values b, std::integer_sequence<int, Index...>) {
  return __builtin_shufflevector(
      a, b, (Index % 2 * int(sizeof...(Index)) + First + Index / 2)...);
}

/// A square of 2^n rows is transposed by n perfect shuffles of its elements.
template <typename Target>
void transpose(const Word *from, int64_t fromStride, int64_t rows,
               int64_t columns, Word *to, int64_t toStride) {
  constexpr int lanes = Target::tiles.lanes, half = lanes / 2;
  constexpr std::make_integer_sequence<int, lanes> indices;
  for (int64_t row = 0; row < rows; row += lanes) {
    for (int64_t column = 0; column < columns; column += lanes) {
      Floats<Target> square[lanes], next[lanes];
#pragma unroll
      for (int i = 0; i < lanes; ++i)
        square[i] =
            load<Floats<Target>>(from + (row + i) * fromStride + column);
#pragma unroll
      for (int done = 1; done < lanes; done *= 2) {
#pragma unroll
        for (int i = 0; i < half; ++i) {
          next[2 * i] = interleave<0>(square[i], square[i + half], indices);
          next[2 * i + 1] =
              interleave<half>(square[i], square[i + half], indices);
        }
#pragma unroll
        for (int i = 0; i < lanes; ++i)
          square[i] = next[i];
      }
#pragma unroll
      for (int i = 0; i < lanes; ++i)
        store(to + (column + i) * toStride + row, square[i]);
    }
  }
}

} // namespace
} // namespace diecast::cpu

#endif // DIECAST_KERNELS_CPU_SIMD_TRANSPOSE_H
