// Finds what a format loses of a tensor, and words the warnings about it.

#ifndef DIECAST_NUMERICS_LOSSES_H
#define DIECAST_NUMERICS_LOSSES_H

#include "diecast/Numerics/Codec.h"

namespace diecast {

/// Reads floats of any type as the fp32 that is to be encoded in `format`.
Losses loadForEncoding(DType type, const void *source, Format format,
                       std::span<float> values);

struct LossWarning {
  /// `clipped` or `underflow`.
  std::string code;
  std::string fact;
  std::string remedy;
};

/// What is worth saying of the losses of encoding the tensor `name`. Throws
/// Error for an infinity that became finite.
std::vector<LossWarning> findLossWarnings(const std::string &name,
                                          const Encoding &encoding,
                                          Losses losses);

/// Adds those warnings, as lines that end with their codes. If
/// `failOnOverflow`, it also throws Error for a clipped value, except in a
/// format that rounds its scales down, which clips by definition.
void reportLosses(const std::string &name, const Encoding &encoding,
                  Losses losses, bool failOnOverflow,
                  std::vector<std::string> &warnings);

} // namespace diecast

#endif // DIECAST_NUMERICS_LOSSES_H
