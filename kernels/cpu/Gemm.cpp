// Runs a fused GEMM one dot product at a time.

#include "cpu/Gemm.h"

#include <bit>
#include <cmath>
#include <cstring>

namespace diecast::cpu {
namespace {

uint32_t encode(DType type, float value) {
  auto bits = std::bit_cast<uint32_t>(value);
  if (type == DType::F32)
    return bits;
  if (type == DType::F16)
    return std::bit_cast<uint16_t>(static_cast<_Float16>(value));
  if (std::isnan(value))
    return (bits >> 16) | 0x40;
  return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

float roundTo(DType type, float value) {
  return type == DType::F32 ? value : decodeBits(type, encode(type, value));
}

float load(const void *data, DType type, int64_t index) {
  uint32_t bits = 0;
  int64_t width = getByteWidth(type);
  std::memcpy(&bits, static_cast<const char *>(data) + index * width, width);
  return decodeBits(type, bits);
}

} // namespace

std::string_view getName(Isa isa) {
  if (isa == Isa::Portable)
    return "portable";
  return isa == Isa::Avx2 ? "avx2" : "avx512bf16";
}

std::vector<Isa> getSupportedIsas() { return {Isa::Portable}; }

int64_t getScratchBytes(Isa, const Gemm &gemm, int64_t parts) {
  return (gemm.m + parts) * gemm.k * 4;
}

void packInput(Isa, const Gemm &gemm, void *scratch, int64_t part,
               int64_t parts) {
  int64_t size = gemm.m * gemm.k;
  for (int64_t i = size * part / parts; i < size * (part + 1) / parts; ++i)
    static_cast<float *>(scratch)[i] =
        roundTo(gemm.compute, load(gemm.input, gemm.inputType, i));
}

void multiply(Isa, const Gemm &gemm, void *scratch, int64_t part,
              int64_t parts) {
  const ShardedMatrix &weight = gemm.weight;
  auto *input = static_cast<float *>(scratch);
  float *channel = input + (gemm.m + part) * gemm.k;
  for (int64_t n = gemm.n * part / parts; n < gemm.n * (part + 1) / parts;
       ++n) {
    float scale = 1;
    for (int64_t k = 0; k < gemm.k; ++k) {
      int64_t row = gemm.firstRow + (gemm.contractionAxis == 1 ? n : k);
      int64_t column = gemm.firstColumn + (gemm.contractionAxis == 1 ? k : n);
      const Shard &shard = weight.shards[row / weight.rowsPerShard];
      row %= weight.rowsPerShard;
      channel[k] = roundTo(gemm.compute, load(shard.data, weight.element,
                                              row * weight.columns + column));
      if (weight.scaleAxis != ScaleAxis::None)
        scale = shard.scales[weight.scaleAxis == ScaleAxis::Row      ? row
                             : weight.scaleAxis == ScaleAxis::Column ? column
                                                                     : 0];
    }
    for (int64_t m = 0; m < gemm.m; ++m) {
      float sum = 0;
      for (int64_t k = 0; k < gemm.k; ++k)
        sum += input[m * gemm.k + k] * channel[k];
      sum *= scale;
      if (gemm.bias)
        sum += load(gemm.bias, gemm.biasType, n);
      uint32_t bits = encode(gemm.resultType, roundTo(gemm.output, sum));
      int64_t width = getByteWidth(gemm.resultType);
      std::memcpy(static_cast<char *>(gemm.result) + (m * gemm.n + n) * width,
                  &bits, width);
    }
  }
}

} // namespace diecast::cpu
