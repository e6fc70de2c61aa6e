// The table of the types that a tensor's elements, or its scales, can have.
//
// The kernels that encode weights on a GPU include this too, and have no
// standard library.

#ifndef DIECAST_NUMERICS_DTYPE_H
#define DIECAST_NUMERICS_DTYPE_H

#include <stdint.h> // NOLINT(modernize-deprecated-headers): the compiler's own.

#if __STDC_HOSTED__
#include <optional>
#include <string_view>
#endif

namespace diecast {

/// No file or API depends on this order.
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
  E8M0,
  E2M1,
  I4,
};

struct DTypeRow {
  enum class Kind : uint8_t {
    Float,
    /// Signless, as in MLIR.
    Integer,
    Bool,
    /// A power of two, with no sign and no zero.
    Exponent,
  };

  DType type;
  /// As reports and files spell it.
  const char *name;
  int64_t bits;
  Kind kind;
  /// Other names, in lower case and without underscores, between spaces.
  const char *spellings = "";
};

/// A row for each DType, in its order.
inline constexpr DTypeRow dtypeRows[] = {
    {DType::F32, "fp32", 32, DTypeRow::Kind::Float, "f32 float32 float single"},
    {DType::BF16, "bf16", 16, DTypeRow::Kind::Float, "bfloat16"},
    {DType::F16, "fp16", 16, DTypeRow::Kind::Float, "f16 float16 half"},
    {DType::E4M3, "fp8_e4m3", 8, DTypeRow::Kind::Float,
     "fp8e4m3fn float8e4m3fn f8e4m3fn f8e4m3 e4m3 e4m3fn"},
    {DType::E5M2, "fp8_e5m2", 8, DTypeRow::Kind::Float,
     "float8e5m2 f8e5m2 e5m2"},
    {DType::E4M3FNUZ, "fp8_e4m3fnuz", 8, DTypeRow::Kind::Float,
     "float8e4m3fnuz f8e4m3fnuz e4m3fnuz"},
    {DType::F64, "fp64", 64, DTypeRow::Kind::Float, "f64 float64 double"},
    {DType::I64, "int64", 64, DTypeRow::Kind::Integer, "i64 long"},
    {DType::I32, "int32", 32, DTypeRow::Kind::Integer, "i32 int"},
    {DType::I16, "int16", 16, DTypeRow::Kind::Integer, "i16 short"},
    {DType::I8, "int8", 8, DTypeRow::Kind::Integer, "i8"},
    {DType::Bool, "bool", 8, DTypeRow::Kind::Bool, "i1"},
    // These are only ever a plane of a format, and no tensor's own dtype.
    {DType::E8M0, "e8m0", 8, DTypeRow::Kind::Exponent},
    {DType::E2M1, "fp4_e2m1", 4, DTypeRow::Kind::Float},
    {DType::I4, "int4", 4, DTypeRow::Kind::Integer},
};

constexpr const DTypeRow &getRow(DType type) {
  return dtypeRows[static_cast<int>(type)];
}

constexpr int64_t getBitWidth(DType type) { return getRow(type).bits; }

/// The bytes that `count` consecutive elements take. Of elements that share a
/// byte, the first has its low bits.
constexpr int64_t countBytes(DType type, int64_t count) {
  return (count * getBitWidth(type) + 7) >> 3;
}

/// True for fp32, bf16 and fp16, the dtypes that arithmetic can have.
constexpr bool isPlainFloat(DType type) {
  return type == DType::F32 || type == DType::BF16 || type == DType::F16;
}

constexpr bool isFp8(DType type) {
  return getRow(type).kind == DTypeRow::Kind::Float && getBitWidth(type) == 8;
}

#if __STDC_HOSTED__

/// Ends a choice among dtypes that has no case for `type`. Throws an Error that
/// says that Diecast cannot do `action`, such as "decode", to it.
[[noreturn]] void refuseDType(DType type, const char *action);

constexpr std::string_view getName(DType type) { return getRow(type).name; }

/// Reads the name of a dtype that a tensor can have, and the spellings that
/// people paste (`bfloat16`, `torch.float8_e4m3fn`, `half`), in any case.
std::optional<DType> parseDType(std::string_view text);

/// For tensors that are computed with. A parameter's bytes are Encoding's to
/// count, since its elements may be narrower than a byte.
constexpr int64_t getByteWidth(DType type) {
  if (getBitWidth(type) % 8 != 0)
    refuseDType(type, "address single elements of");
  return getBitWidth(type) / 8;
}

/// The largest finite value of a dtype that weights are encoded in.
float getMaxFinite(DType type);

#else

[[noreturn]] inline void refuseDType(DType, const char *) { __builtin_trap(); }

#endif

} // namespace diecast

#endif // DIECAST_NUMERICS_DTYPE_H
