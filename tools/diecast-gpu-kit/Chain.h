// The numbers of the chain of Linears that is timed, and its right result.

#ifndef DIECAST_TOOLS_GPU_KIT_CHAIN_H
#define DIECAST_TOOLS_GPU_KIT_CHAIN_H

#include "Baseline.h"

#include <vector>

namespace diecast::kit {

class ChainData {
public:
  /// Reads only the chain's size, length and orientation.
  ChainData(const BaselineChain &chain, int mostRows);

  /// Throws Error unless each of the rows of bf16 is near the reference's.
  void check(const uint16_t *result, int rows) const;

  /// As bf16. Every Linear has these values, which are exact in fp8 too.
  std::vector<uint16_t> weight, input;

private:
  int64_t size;
  /// The result's first rows. The input's rows repeat, and so do these.
  std::vector<float> expected;
};

} // namespace diecast::kit

#endif // DIECAST_TOOLS_GPU_KIT_CHAIN_H
