// Fills a model's weights from a checkpoint, or again from their masters.

#include "Weights/Loader.h"

#include "Agreement.h"
#include "diecast/Artifact/Fingerprint.h"
#include "diecast/Numerics/Losses.h"
#include "diecast/Support/Arithmetic.h"

#include <ranges>

namespace diecast {

using namespace schedule;

/// Finds the scales that span processes, with one all-reduce for all of them.
static void shareScales(std::vector<ParameterEncoder> &encoders, size_t stage,
                        World &world) {
  if (std::ranges::none_of(encoders, &ParameterEncoder::needsOtherProcesses))
    return;
  std::vector<float> amax;
  auto sharing =
      encoders | std::views::filter(&ParameterEncoder::needsOtherProcesses);
  world.together([&] {
    for (ParameterEncoder &encoder : sharing) {
      encoder.measure(stage);
      std::ranges::copy(encoder.getMaxima(stage), std::back_inserter(amax));
    }
  });
  world.reduceMax(amax);
  for (auto next = amax.begin(); ParameterEncoder &encoder : sharing) {
    std::span<float> maxima = encoder.getMaxima(stage);
    next = std::ranges::copy_n(next, std::ssize(maxima), maxima.begin()).in;
    encoder.makeScales(stage);
  }
}

static StageLosses finish(ParameterEncoder &encoder) {
  // Measuring here, and not before, reads from disk only once.
  if (!encoder.needsOtherProcesses())
    for (size_t stage = 0; stage < maxStages; ++stage) {
      encoder.measure(stage);
      encoder.makeScales(stage);
    }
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

/// Adds up the processes' `losses` of each parameter. Collective.
static std::vector<std::string>
reportAllLosses(const Schedule &schedule, const WeightLayout &layout,
                std::span<const StageLosses> losses, World &world) {
  // The three counts of each parameter's stages, in turn.
  std::vector<int64_t> counts;
  for (ParameterId id = 0; id < losses.size(); ++id) {
    bool counted =
        layout.getPlacement(id).group || world.getLocalRanks().front() == 0;
    for (Losses each : losses[id])
      counts.insert(counts.end(),
                    {counted * each.clipped, counted * each.zeroed,
                     counted * each.infinite});
  }
  world.reduceSum(counts);
  std::vector<std::string> warnings;
  world.together([&] {
    for (ParameterId id = 0; id < losses.size(); ++id)
      for (size_t stage = 0; stage < maxStages; ++stage) {
        const int64_t *found = &counts[3 * (id * maxStages + stage)];
        reportLosses(schedule.parameters[id], stage,
                     {found[0], found[1], found[2]}, warnings);
      }
  });
  return warnings;
}

LoadReport loadWeights(const Schedule &schedule, const FoundWeights &found,
                       const Weights &weights, World &world,
                       const ThreadPool &pool, const Masters *masters,
                       const EncodedElsewhere &elsewhere) {
  std::string isGiven, isQuantised;
  for (const std::optional<SavedTensor> &tensor : found.tensors)
    isGiven += char(tensor.has_value());
  world.requireSame(hashBytes(isGiven), "choice of weights to replace");

  auto isLoadedHere = [&](size_t place) {
    return found.tensors[place] && !elsewhere.contains(place);
  };
  std::vector<ParameterEncoder> encoders;
  std::vector<StageLosses> losses(schedule.parameters.size());
  world.together([&] {
    for (ParameterId id = 0; id < losses.size(); ++id) {
      if (!isLoadedHere(id))
        continue;
      const ParameterEncoder &encoder = encoders.emplace_back(
          schedule, id, createFileSource(*found.tensors[id]), weights, masters,
          world, pool, found.isGathered[id]);
      isQuantised +=
          {char(encoder.needsScales(0)), char(encoder.needsScales(1))};
    }
    for (size_t i = 0; i < schedule.residents.size(); ++i)
      if (const Resident &resident = schedule.residents[i];
          isLoadedHere(losses.size() + i))
        found.tensors[losses.size() + i]->readWidened(
            0, *countElements(resident.shape),
            schedule.buffers[resident.buffer].type, weights.getResident(i));
  });
  // The all-reduce would otherwise have another length in each process.
  world.requireSame(hashBytes(isQuantised), "formats of saved weights");
  checkSameWeights(schedule, found, world);
  for (size_t stage = 0; stage < maxStages; ++stage)
    shareScales(encoders, stage, world);

  world.together([&] {
    auto encoder = encoders.begin();
    for (ParameterId id = 0; id < losses.size(); ++id)
      if (isLoadedHere(id))
        losses[id] = finish(*encoder++);
      else if (elsewhere.contains(id))
        losses[id] = elsewhere.at(id);
  });
  world.publishShards();
  return {reportAllLosses(schedule, weights, losses, world), found.files};
}

/// Masters are in the storage format, so an update has only this stage.
constexpr size_t gatherStage = 1;

void UpdateReport::add(const Parameter &form, Losses losses) {
  // Whether too many became zero is a matter of all ranks' rows.
  losses.zeroed = 0;
  reportLosses(form, gatherStage, losses, warnings);
}

UpdateReport encodeMasters(const Schedule &schedule, const Masters &masters,
                           const Weights &weights, World &world,
                           const ThreadPool &pool) {
  const std::vector<ParameterId> &forms = masters.getForms();
  std::vector<ParameterEncoder> encoders;
  encoders.reserve(forms.size());
  for (ParameterId id : forms)
    encoders.emplace_back(schedule, id,
                          createMasterSource(schedule, id, weights, masters),
                          weights, /*masters=*/nullptr, world, pool);
  shareScales(encoders, gatherStage, world);
  UpdateReport report;
  report.allReduces =
      std::ranges::any_of(encoders, &ParameterEncoder::spansRanks);
  world.together([&] {
    for (size_t i = 0; i < forms.size(); ++i)
      report.add(schedule.parameters[forms[i]],
                 finish(encoders[i])[gatherStage]);
  });
  world.publishShards();
  return report;
}

} // namespace diecast
