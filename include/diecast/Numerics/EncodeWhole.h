// Encodes a whole tensor that lies in memory.

#ifndef DIECAST_NUMERICS_ENCODEWHOLE_H
#define DIECAST_NUMERICS_ENCODEWHOLE_H

#include "diecast/Numerics/Encoding.h"

namespace diecast {

struct EncodedTensor {
  std::vector<std::vector<std::byte>> planes;
  /// What reportLosses says of each stage.
  std::vector<std::string> warnings;
};

/// Takes `values`, of `type`, through one encoding or two. `name` is for
/// messages. Throws Error as reportLosses does.
EncodedTensor encodeWhole(const std::string &name, DType type,
                          const void *values,
                          const std::vector<Encoding> &stages,
                          bool failOnOverflow);

} // namespace diecast

#endif // DIECAST_NUMERICS_ENCODEWHOLE_H
