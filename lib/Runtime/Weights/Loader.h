// Fills a model's weights from a checkpoint, or again from their masters.

#ifndef DIECAST_LIB_RUNTIME_WEIGHTS_LOADER_H
#define DIECAST_LIB_RUNTIME_WEIGHTS_LOADER_H

#include "Weights/Find.h"
#include "Weights/ParameterEncoder.h"

namespace diecast {

/// Weights that a GPU encodes, by their places in FoundWeights, and what it has
/// found that they lose in this process's rows.
using EncodedElsewhere = std::map<size_t, StageLosses>;

/// Fills `masters` too, if given. Of the weights that are encoded `elsewhere`,
/// it only reports. Collective. Throws Error.
LoadReport loadWeights(const schedule::Schedule &schedule,
                       const FoundWeights &found, const Weights &weights,
                       World &world, const ThreadPool &pool,
                       const Masters *masters = nullptr,
                       const EncodedElsewhere &elsewhere = {});

struct UpdateReport {
  /// 1 if any scale spans ranks.
  int64_t allReduces = 0;
  /// About this process's rows.
  std::vector<std::string> warnings;

  /// Takes what a form has lost in those. Throws Error if its policy refuses
  /// that.
  void add(const schedule::Parameter &form, Losses losses);
};

/// Writes the slots of Masters::getForms, and no others. Collective. Throws
/// Error.
UpdateReport encodeMasters(const schedule::Schedule &schedule,
                           const Masters &masters, const Weights &weights,
                           World &world, const ThreadPool &pool);

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_WEIGHTS_LOADER_H
