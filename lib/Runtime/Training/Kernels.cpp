// The kernels that hash masters and finish gradients on a GPU.
//
// The build compiles this file to PTX, as it does Weights/Kernels.cpp.

#include "Training/KernelABI.h"

namespace diecast::training {
namespace {

constexpr int warpSize = 32;
/// 2^64 over the golden ratio, whose multiples lie far apart.
constexpr uint64_t positionStep = 0x9E3779B97F4A7C15;

/// The last step of SplitMix64. It is one-to-one, so a change of a single value
/// always changes the sum.
uint64_t mix(uint64_t key) {
  key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9;
  key = (key ^ key >> 27) * 0x94D049BB133111EB;
  return key ^ key >> 31;
}

/// The first lane gets the sum of all.
uint64_t addLanes(uint64_t value) {
  for (int distance = warpSize / 2; distance > 0; distance /= 2) {
    auto fetch = [&](uint32_t word) -> uint64_t {
      return uint32_t(
          __nvvm_shfl_sync_down_i32(~0u, word, distance, warpSize - 1));
    };
    value += fetch(value >> 32) << 32 | fetch(value);
  }
  return value;
}

} // namespace

DIECAST_KERNEL hashValues(const Hash hash) {
  uint64_t sum = 0;
  withBitPatterns(hash.type, [&]<typename Bits>(Bits) {
    const auto *codes = static_cast<const typename Bits::Code *>(hash.values);
    for (int64_t i = getThread(); i < hash.count; i += getNumThreads())
      sum += mix((hash.first + i) * positionStep + codes[i]);
  });
  sum = addLanes(sum);
  if (getThread() % warpSize == 0 && sum != 0)
    __nvvm_atom_add_gen_ll(hash.sum, sum);
}

DIECAST_KERNEL storeQuotients(const Quotients work) {
  for (int64_t i = getThread(); i < work.count; i += getNumThreads()) {
    float sum = loadFloat(work.reduce, work.sums, i);
    float mean = isNan(sum) ? sum : sum / work.divisor;
    withBitPatterns(work.type, [&]<typename Bits>(Bits) {
      static_cast<typename Bits::Code *>(work.results)[i] =
          Bits::encode(mean, /*saturate=*/false);
    });
  }
}

} // namespace diecast::training
