// Attention for CPUs, a few rows of scores at a time.

#ifndef DIECAST_KERNELS_ATTENTION_H
#define DIECAST_KERNELS_ATTENTION_H

#include "diecast/Kernels/Gemm.h"

namespace diecast::cpu {

/// Dense rows. The strides are in elements, and 0 where rows repeat.
struct HeadRows {
  void *data = nullptr;
  DType type = DType::F32;
  int64_t batchStride = 0;
  int64_t headStride = 0;
  int64_t rowStride = 0;

  std::byte *at(int64_t item, int64_t head, int64_t row) const {
    return static_cast<std::byte *>(data) +
           (item * batchStride + head * headStride + row * rowStride) *
               getByteWidth(type);
  }
};

/// What `diecast.attention` computes. The bits of the result do not depend on
/// the number of parts.
struct Attention {
  int64_t batch = 0;
  int64_t heads = 0;
  /// At least 1, and divides `heads`.
  int64_t keyHeads = 1;
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t depth = 0;
  int64_t valueDepth = 0;
  HeadRows query = {};
  HeadRows key = {};
  HeadRows value = {};
  HeadRows result = {};
  std::optional<HeadRows> mask = std::nullopt;
  float scale = 1;
  DType compute = DType::F32;
  DType scores = DType::F32;
  bool safe = false;
  /// Query i sees only the keys from i + earliest to i + latest.
  std::optional<int64_t> earliest = std::nullopt;
  std::optional<int64_t> latest = std::nullopt;
};

/// The scratch memory of each part, which must be aligned to 64 bytes, as the
/// size is. It does not depend on the pointers in `attention`.
int64_t getScratchBytes(Isa isa, const Attention &attention);

/// Computes part `part` of the result, with that part's own `scratch`.
void attend(Isa isa, const Attention &attention, void *scratch, int64_t part,
            int64_t parts);

} // namespace diecast::cpu

#endif // DIECAST_KERNELS_ATTENTION_H
