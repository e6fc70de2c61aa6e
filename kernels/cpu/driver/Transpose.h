// Transposes a matrix of words.

#ifndef DIECAST_KERNELS_CPU_DRIVER_TRANSPOSE_H
#define DIECAST_KERNELS_CPU_DRIVER_TRANSPOSE_H

#include "cpu/Backend.h"

namespace diecast::cpu {

/// Works in squares of four, so both matrices must be padded to that. Only
/// activations come through here, which is too little work to be worth a
/// version for each instruction set.
inline void transpose(const Word *from, int64_t fromStride, int64_t rows,
                      int64_t columns, Word *to, int64_t toStride) {
  using Quad = Word __attribute__((vector_size(16), aligned(4)));
  for (int64_t row = 0; row < rows; row += 4) {
    for (int64_t column = 0; column < columns; column += 4) {
      Quad in[4];
      for (int i = 0; i < 4; ++i)
        std::memcpy(&in[i], from + (row + i) * fromStride + column,
                    sizeof(Quad));
      for (int i = 0; i < 4; ++i) {
        Quad out{in[0][i], in[1][i], in[2][i], in[3][i]};
        std::memcpy(to + (column + i) * toStride + row, &out, sizeof(Quad));
      }
    }
  }
}

} // namespace diecast::cpu

#endif // DIECAST_KERNELS_CPU_DRIVER_TRANSPOSE_H
