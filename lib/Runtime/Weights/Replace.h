// Encodes new weights beside the old ones, so that a fault changes nothing.

#ifndef DIECAST_LIB_RUNTIME_WEIGHTS_REPLACE_H
#define DIECAST_LIB_RUNTIME_WEIGHTS_REPLACE_H

#include "Weights/Loader.h"

namespace diecast {

/// Room for this process's weights, whose pages cost nothing until written.
struct HostWeights {
  /// Collective.
  HostWeights(const WeightLayout &layout, World &world);

  std::vector<Memory> memory;
  std::optional<Weights> weights;
};

/// Where a load writes the masters: beside the session's `own` if it `keepsOld`
/// ones in case of a fault, or if they are on a GPU, and else into them.
class NewMasters {
public:
  /// Collective.
  NewMasters(const schedule::Schedule &schedule, const WeightLayout &layout,
             World &world, const Masters &own, bool keepsOld);

  const Masters &get() const { return staged ? *staged : own; }
  /// Makes those that were `found` the session's, unless a GPU encodes them.
  void commit(const FoundWeights &found,
              const EncodedElsewhere &elsewhere = {}) const;

private:
  const schedule::Schedule &schedule;
  const World &world;
  const Masters &own;
  std::optional<Masters> staged;
};

/// As loadWeights, but `weights` and `masters` change only if it succeeds, and
/// the tensors may lie in them.
LoadReport replaceWeights(const schedule::Schedule &schedule,
                          const FoundWeights &found, const Weights &weights,
                          World &world, const ThreadPool &pool,
                          const Masters &masters);

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_WEIGHTS_REPLACE_H
