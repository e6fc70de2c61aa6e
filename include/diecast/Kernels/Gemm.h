// The fused cast, gather and GEMM for CPUs.

#ifndef DIECAST_KERNELS_GEMM_H
#define DIECAST_KERNELS_GEMM_H

#include "diecast/Numerics/MatrixScales.h"

#include <vector>

namespace diecast::cpu {

enum class Isa : uint8_t { Portable, Avx2, Avx512Bf16 };

/// `portable`, `avx2` or `avx512bf16`.
std::string_view getName(Isa isa);

/// The instruction sets that this processor runs, the fastest last.
std::vector<Isa> getSupportedIsas();

/// One rank's rows of a weight, and the grid of scales that starts at its first
/// row. Every shard that has rows holds the scales that span all rows.
struct Shard {
  const void *data = nullptr;
  const void *scales = nullptr;
};

/// A row-major matrix whose row r is row r % rowsPerShard of shard
/// r / rowsPerShard. Nothing past a shard's last row may be read.
struct ShardedMatrix {
  const Shard *shards = nullptr;
  int64_t rowsPerShard = 0;
  int64_t columns = 0;
  DType element = DType::F32;
  MatrixScales scales = {};
};

/// result[m, n] = round(output, round(compute, input[m, k]) * weight +
/// bias[n]), summed in fp32.
///
/// The weight is the window at (firstRow, firstColumn): [n, k] if
/// `contractionAxis` is 1, else [k, n], and canFuse must hold for it.
/// Plain weights are rounded to `compute`. fp8 values are exact in every
/// compute dtype, and their scale is applied in fp32; where it varies along the
/// contraction, panels of bf16 round the scaled weight, and with a scale per
/// position it is always rounded to `compute`. The bits of the result depend on
/// neither the shards nor the number of parts.
struct Gemm {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  ShardedMatrix weight;
  int64_t contractionAxis = 1;
  int64_t firstRow = 0;
  int64_t firstColumn = 0;
  DType compute = DType::F32;
  DType output = DType::F32;
  const void *input = nullptr;
  DType inputType = DType::F32;
  /// Optional.
  const void *bias = nullptr;
  DType biasType = DType::F32;
  /// Holds the values of `output`, converted to `resultType`.
  void *result = nullptr;
  DType resultType = DType::F32;

  /// The input is [m, k] if this is 1, else [k, m] and without `rowIndices`.
  int64_t inputAxis = 1;

  // The rest makes this a piece of a larger product.

  /// Row i is then row rowIndices[i] of both the input and the result.
  const int64_t *rowIndices = nullptr;
  /// The elements in a row of the result, if not n.
  std::optional<int64_t> resultColumns = std::nullopt;
  /// Stands in for m in choosing the order of summation, so that a row's bits
  /// do not depend on the piece that it falls in.
  std::optional<int64_t> usualRows = std::nullopt;
};

/// The size of the scratch memory that all parts share. It does not depend on
/// the pointers in `gemm`, and must be aligned to 64 bytes.
int64_t getScratchBytes(Isa isa, const Gemm &gemm, int64_t parts);

/// Rounds and lays out part `part` of the input. Every part must have returned
/// before any calls multiply, which may have another number of parts.
void packInput(Isa isa, const Gemm &gemm, void *scratch, int64_t part,
               int64_t parts);

/// Computes part `part` of the result.
void multiply(Isa isa, const Gemm &gemm, void *scratch, int64_t part,
              int64_t parts);

} // namespace diecast::cpu

#endif // DIECAST_KERNELS_GEMM_H
