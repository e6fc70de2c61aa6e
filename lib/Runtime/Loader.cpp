// Fills a model's weights from a checkpoint, or again from their masters.

#include "Runtime/Loader.h"

#include "Artifact/Fingerprint.h"
#include "Runtime/Agreement.h"
#include "Runtime/ParameterEncoder.h"
#include "diecast/Numerics/Losses.h"
#include "diecast/Support/Arithmetic.h"

namespace diecast {

using namespace schedule;

constexpr size_t maxStages = ParameterEncoder::maxStages;

SavedWeights findWeights(const Artifact &artifact, const std::string &path) {
  const Schedule &schedule = artifact.schedule;
  std::vector<WeightRequest> requests;
  for (const Parameter &parameter : schedule.parameters)
    if (!parameter.copyOf)
      requests.push_back({parameter.names, parameter.storage.shape});
  for (const Resident &resident : schedule.residents)
    requests.push_back({resident.names, resident.shape,
                        schedule.buffers[resident.buffer].type});
  RestOfModel rest{schedule.unread};
  SavedWeights saved =
      findSavedWeights(path, requests, artifact.constants, &rest);
  for (ParameterId id = 0; id < schedule.parameters.size(); ++id)
    if (std::optional<ParameterId> original = schedule.parameters[id].copyOf)
      saved.tensors.insert(saved.tensors.begin() + id,
                           std::optional(saved.tensors[*original]));
  return saved;
}

/// Finds the scales that span processes, with one all-reduce for all of them.
static void shareScales(std::vector<ParameterEncoder> &encoders, size_t stage,
                        World &world) {
  if (std::ranges::none_of(encoders, &ParameterEncoder::needsOtherProcesses))
    return;
  std::vector<float> amax;
  std::vector<size_t> ends;
  world.together([&] {
    for (const ParameterEncoder &encoder : encoders) {
      if (encoder.needsOtherProcesses())
        std::ranges::copy(encoder.measure(stage), std::back_inserter(amax));
      ends.push_back(amax.size());
    }
  });
  world.reduceMax(amax);
  for (size_t i = 0, begin = 0; i < encoders.size(); begin = ends[i++])
    encoders[i].setScales(stage,
                          std::span(amax).subspan(begin, ends[i] - begin));
}

static std::array<Losses, maxStages> finish(ParameterEncoder &encoder) {
  // Measuring here, and not before, reads from disk only once.
  if (!encoder.needsOtherProcesses())
    for (size_t stage = 0; stage < maxStages; ++stage)
      encoder.setScales(stage, encoder.measure(stage));
  return encoder.encode();
}

static void reportLosses(const Parameter &parameter, size_t stage,
                         Losses losses, std::vector<std::string> &warnings) {
  std::vector<std::string> found;
  reportLosses(parameter.names.front(),
               stage ? parameter.gather : parameter.storage, losses,
               parameter.failOnOverflow, found);
  // A copy is stored as its original is, and may lose the same.
  for (std::string &warning : found)
    if (!parameter.copyOf || !std::ranges::count(warnings, warning))
      warnings.push_back(std::move(warning));
}

LoadReport loadWeights(const Schedule &schedule, const SavedWeights &saved,
                       const Weights &weights, World &world, const Team &team,
                       const Masters *masters) {
  std::vector<ParameterEncoder> encoders;
  std::string isQuantised;
  world.together([&] {
    for (ParameterId id = 0; id < schedule.parameters.size(); ++id) {
      const ParameterEncoder &encoder = encoders.emplace_back(
          schedule, id, createFileSource(*saved.tensors[id]), weights, masters,
          world, team);
      isQuantised += char(encoder.needsScales(0));
    }
    for (size_t i = 0; i < schedule.residents.size(); ++i) {
      const Resident &resident = schedule.residents[i];
      saved.tensors[encoders.size() + i]->readWidened(
          0, *countElements(resident.shape),
          schedule.buffers[resident.buffer].type, weights.getResident(i));
    }
  });
  // The all-reduce would otherwise have another length in each process.
  world.requireSame(hashBytes(isQuantised), "formats of saved weights");
  checkSameWeights(schedule, saved, world);
  for (size_t stage = 0; stage < maxStages; ++stage)
    shareScales(encoders, stage, world);

  // The three counts of each parameter's stages, in turn.
  std::vector<int64_t> counts;
  world.together([&] {
    for (ParameterEncoder &encoder : encoders) {
      bool counted = encoder.isSharded() || world.getLocalRanks().front() == 0;
      for (Losses losses : finish(encoder))
        counts.insert(counts.end(),
                      {counted * losses.clipped, counted * losses.zeroed,
                       counted * losses.infinite});
    }
  });
  world.reduceSum(counts);
  world.publishShards();

  LoadReport report{.files = saved.files};
  world.together([&] {
    for (ParameterId id = 0; id < encoders.size(); ++id)
      for (size_t stage = 0; stage < encoders[id].getNumStages(); ++stage) {
        const int64_t *found = &counts[3 * (id * maxStages + stage)];
        reportLosses(schedule.parameters[id], stage,
                     {found[0], found[1], found[2]}, report.warnings);
      }
  });
  return report;
}

UpdateReport encodeMasters(const Schedule &schedule, const Masters &masters,
                           const Weights &weights, World &world,
                           const Team &team) {
  const std::vector<ParameterId> &forms = masters.getForms();
  std::vector<ParameterEncoder> encoders;
  encoders.reserve(forms.size());
  for (ParameterId id : forms)
    encoders.emplace_back(schedule, id,
                          createMasterSource(schedule, id, weights, masters),
                          weights, /*masters=*/nullptr, world, team);
  // Masters are in the storage format, so only the gather stage has scales.
  constexpr size_t stage = 1;
  shareScales(encoders, stage, world);
  UpdateReport report;
  report.allReduces =
      std::ranges::any_of(encoders, &ParameterEncoder::spansRanks);
  world.together([&] {
    for (size_t i = 0; i < forms.size(); ++i) {
      Losses losses = finish(encoders[i])[stage];
      // Whether too many became zero is a matter of all ranks' rows.
      losses.zeroed = 0;
      reportLosses(schedule.parameters[forms[i]], stage, losses,
                   report.warnings);
    }
  });
  world.publishShards();
  return report;
}

} // namespace diecast
