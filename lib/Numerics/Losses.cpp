// Finds what a format loses of a tensor, and words the warnings about it.

#include "diecast/Numerics/Losses.h"

#include "diecast/Numerics/Tensor.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

#include <cmath>

namespace diecast {

/// Scaled fp8 zeroes far less than this of any usual weight, and unscaled fp8
/// about 4% of one with a standard deviation of 0.02.
constexpr double zeroedShareToWarnOf = 0.1;

Losses loadForEncoding(DType type, const void *source, Format format,
                       std::span<float> values) {
  if (type == DType::F64)
    return narrowDoubles(static_cast<const double *>(source), format, values);
  loadFloats(type, source, values);
  return {};
}

static std::string suggestRange(Format format) {
  std::optional<Format> finer = Format::find(format.element, Plane::perChannel);
  if (finer && (!format.isScaled() ||
                format.getPlane(scalePlane).group == Plane::perTensor))
    return concat("use a scaled format such as ", finer->getName());
  return "use a format with a wider range";
}

static std::string suggestForClipping(Format format) {
  if (format.roundsScalesDown())
    if (std::optional<Format> other =
            Format::find(format.element, format.getPlane(scalePlane).group);
        other && !other->roundsScalesDown())
      return concat("use ", other->getName(), ", which rounds its scales up");
  return format.isScaled() ? "keep the values within the range of fp32"
                           : suggestRange(format);
}

std::vector<LossWarning> findLossWarnings(const std::string &name,
                                          const Encoding &encoding,
                                          Losses losses) {
  int64_t count = encoding.getNumElements();
  std::string subject =
      concat("encoding '", name, "' as ", encoding.format.getName());
  if (losses.infinite)
    throw Error(concat("'", name, "' has ", losses.infinite, " infinite ",
                       losses.infinite == 1 ? "value" : "values", ", which ",
                       encoding.format.getName(),
                       " cannot hold; correct the weights, or give this tensor "
                       "a format that has infinities, such as bf16"));
  std::vector<LossWarning> warnings;
  if (losses.clipped)
    warnings.push_back(
        {"clipped",
         concat(subject, " clipped ", losses.clipped,
                losses.clipped == 1 ? " value" : " values", " of ", count),
         suggestForClipping(encoding.format)});
  if (losses.zeroed > zeroedShareToWarnOf * count)
    warnings.push_back(
        {"underflow",
         concat(subject, " turned ", std::lround(100.0 * losses.zeroed / count),
                "% of its values to zero (", losses.zeroed, " of ", count, ")"),
         suggestRange(encoding.format)});
  return warnings;
}

void reportLosses(const std::string &name, const Encoding &encoding,
                  Losses losses, bool failOnOverflow,
                  std::vector<std::string> &warnings) {
  for (const auto &[code, fact, remedy] :
       findLossWarnings(name, encoding, losses)) {
    if (code == "clipped" && failOnOverflow &&
        !encoding.format.roundsScalesDown())
      throw Error(
          concat(fact, ", which `overflow: error`, the default, refuses; ",
                 remedy, ", or set `overflow: saturate` in the policy"));
    warnings.push_back(concat(fact, "; ", remedy, " [", code, "]"));
  }
}

} // namespace diecast
