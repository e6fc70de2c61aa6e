// Sums gradients in fp32, bf16 or fp16, of which MPI has only the first.

#include "Training/Mean.h"

#include "diecast/Numerics/Avx2.h"
#include "diecast/Numerics/BitPatterns.h"
#include "diecast/Numerics/Tensor.h"

namespace diecast {

MeanDivisors::MeanDivisors(DType reduce, int64_t ranks) {
  int64_t factor = 1;
  while (reduce == DType::F16 && ranks % factor == 0 && ranks / factor > factor)
    factor *= 2;
  before = float(factor);
  after = float(ranks) / before;
}

/// fp32 has over twice the digits of bf16 and fp16, so rounding its sum again
/// gives what they would have computed.
template <typename Bits>
[[gnu::always_inline]] static inline void
addTerm(const std::byte *term, bool isFirst, float divisor, int64_t first,
        std::span<float> sums) {
  auto round = [](float value) {
    return Bits::decode(Bits::encode(value, /*saturate=*/false));
  };
  auto add = [&](auto read) {
    const auto *codes =
        reinterpret_cast<const typename Bits::Code *>(term) + first;
    if (isFirst)
      for (size_t i = 0; i < sums.size(); ++i)
        sums[i] = read(Bits::decode(codes[i]));
    else
      for (size_t i = 0; i < sums.size(); ++i)
        sums[i] = round(sums[i] + read(Bits::decode(codes[i])));
  };
  if (divisor == 1) [[clang::always_inline]]
    add([](float value) { return value; });
  else [[clang::always_inline]]
    add([&](float value) { return round(value / divisor); });
}

void storeMean(std::span<const std::byte *const> terms, DType reduce,
               MeanDivisors divisors, int64_t begin, int64_t end, DType type,
               std::byte *result) {
  constexpr int64_t chunkElements = 1024;
  float chunk[chunkElements];
  withBitPatterns(reduce, [&]<typename Bits>(Bits) {
    if constexpr (sizeof(typename Bits::Code) > 1) {
      for (int64_t at = begin; at < end; at += chunkElements) {
        std::span sums(chunk, std::min(end - at, chunkElements));
        runVectorised([=] {
          for (size_t i = 0; i < terms.size(); ++i)
            addTerm<Bits>(terms[i], i == 0, divisors.before, at, sums);
          for (float &sum : sums)
            sum /= divisors.after;
        });
        storeFloats(sums, type, result + countBytes(type, at));
      }
    } else {
      refuseDType(reduce, "reduce gradients in");
    }
  });
}

} // namespace diecast
