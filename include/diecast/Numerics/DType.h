// The types of a tensor's elements.

#ifndef DIECAST_NUMERICS_DTYPE_H
#define DIECAST_NUMERICS_DTYPE_H

#include <cstdint>
#include <optional>
#include <string_view>

namespace diecast {

/// Integers are signless, as in MLIR. A Bool takes one byte.
enum class DType : uint8_t {
  F32,
  BF16,
  F16,
  E4M3,
  E5M2,
  E4M3FNUZ,
  F64,
  I64,
  I32,
  I16,
  I8,
  Bool,
};

/// The name that reports print: fp32, bf16, fp16, fp8_e4m3, fp8_e5m2,
/// fp8_e4m3fnuz, fp64, int64, int32, int16, int8 or bool.
std::string_view getName(DType type);

/// Reads those names, and the spellings that people paste (`bfloat16`,
/// `torch.float8_e4m3fn`, `f8E4M3FN`, `half`), in any case.
std::optional<DType> parseDType(std::string_view text);

int64_t getByteWidth(DType type);

/// True for fp32, bf16 and fp16, the dtypes that arithmetic can have.
constexpr bool isPlainFloat(DType type) {
  return type == DType::F32 || type == DType::BF16 || type == DType::F16;
}

constexpr bool isFp8(DType type) {
  return type == DType::E4M3 || type == DType::E5M2 || type == DType::E4M3FNUZ;
}

/// The largest finite value of a plain or fp8 type.
float getMaxFinite(DType type);

/// The exact value of a bit pattern of a plain or fp8 type.
float decodeBits(DType type, uint32_t bits);

} // namespace diecast

#endif // DIECAST_NUMERICS_DTYPE_H
