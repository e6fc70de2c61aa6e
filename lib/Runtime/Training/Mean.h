// The mean of every rank's gradient, summed in the reduce dtype.

#ifndef DIECAST_LIB_RUNTIME_TRAINING_MEAN_H
#define DIECAST_LIB_RUNTIME_TRAINING_MEAN_H

#include "diecast/Numerics/DType.h"

#include <span>

namespace diecast {

/// mean = sum(term / before) / after.
struct MeanDivisors {
  /// Only fp16 divides before the sum, against overflow, and by about the root
  /// of `ranks` so that little underflows: 8 ranks give 4 and 2.
  MeanDivisors(DType reduce, int64_t ranks);

  float before = 1;
  float after = 1;
};

/// Stores the mean of `terms` at the positions from `begin` to `end`. Terms are
/// added in order, and each sum is rounded to `reduce`, which is their dtype.
/// The last quotient is rounded once, to `type`. If the dtypes are the same,
/// `result` may be one of the terms.
void storeMean(std::span<const std::byte *const> terms, DType reduce,
               MeanDivisors divisors, int64_t begin, int64_t end, DType type,
               std::byte *result);

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_TRAINING_MEAN_H
