// Makes weights on the spot, since the kit has no room for them.

#ifndef DIECAST_TOOLS_GPU_KIT_WEIGHTS_H
#define DIECAST_TOOLS_GPU_KIT_WEIGHTS_H

#include "diecast/Runtime/Session.h"

#include <random>

namespace diecast::kit {

/// Gives the same numbers on every machine, unlike <random>'s distributions.
class Random {
public:
  /// From `least` to `most`, both included.
  int draw(int least, int most) {
    return least + int(engine() % uint32_t(most - least + 1));
  }

  /// Evenly spread about `mean`, as bf16.
  std::vector<uint16_t> drawNoise(int64_t count, float mean, float deviation);

private:
  // NOLINTNEXTLINE(bugprone-random-generator-seed): runs must repeat.
  std::mt19937 engine{0};
};

void loadWeights(Session &session, std::span<const TensorView> tensors);

/// Scales them as an initialiser would, so that activations stay near 1.
void loadRandomWeights(Session &session, const schedule::Schedule &schedule);

} // namespace diecast::kit

#endif // DIECAST_TOOLS_GPU_KIT_WEIGHTS_H
