// Loads a checkpoint into a model's weights.

#include "Runtime/Loader.h"

#include "Runtime/ParameterEncoder.h"
#include "diecast/Checkpoint/Checkpoint.h"
#include "diecast/Numerics/Losses.h"
#include "diecast/Support/Arithmetic.h"
#include "diecast/Support/Text.h"

namespace diecast {

using namespace schedule;

constexpr size_t maxStages = ParameterEncoder::maxStages;

WeightSources findWeights(const Schedule &schedule, const std::string &path) {
  std::vector<TensorRequest> requests;
  requests.reserve(schedule.parameters.size() + schedule.residents.size());
  for (const Parameter &parameter : schedule.parameters)
    requests.push_back({parameter.names, parameter.storage.shape});
  for (const Resident &resident : schedule.residents)
    requests.push_back({resident.names, resident.shape});
  if (path.empty() && requests.empty())
    return {};
  if (path.empty())
    throw Error(concat("the model needs weights, such as '",
                       requests.front().names.front(), "'; pass --weights"));

  Checkpoint checkpoint = openCheckpoint(path);
  WeightSources sources{findTensors(checkpoint, requests),
                        checkpoint.listedFiles};
  for (size_t i = 0; i < requests.size(); ++i) {
    const FileTensor &tensor = sources.tensors[i];
    ElementType found = tensor.getElementType();
    std::optional<DType> exact;
    if (size_t parameters = schedule.parameters.size(); i >= parameters)
      exact = schedule.buffers[schedule.residents[i - parameters].buffer].type;
    if (exact ? !found.widensTo(*exact) : !found.isFloat())
      throw Error(concat(tensor.describe(), " is ", found.getName(),
                         ", but the model expects ",
                         exact ? getName(*exact) : "floating-point values",
                         "; pass the weights that it was exported with"));
    if (!std::ranges::count(sources.files, tensor.file->getPath()))
      sources.files.push_back(tensor.file->getPath());
  }
  return sources;
}

static void loadResident(const FileTensor &tensor, DType type,
                         std::byte *destination) {
  constexpr int64_t chunkElements = 1 << 12;
  std::vector<int64_t> chunk(chunkElements);
  int64_t count = *countElements(tensor.shape);
  for (int64_t at = 0; at < count; at += chunkElements) {
    int64_t length = std::min(count - at, chunkElements);
    tensor.read(at, length, chunk.data());
    widen(tensor.getElementType(), chunk.data(), type,
          destination + at * getByteWidth(type), length);
  }
}

/// Finds the scales that span processes, with one all-reduce for all of them.
static void shareScales(std::vector<ParameterEncoder> &encoders, size_t stage,
                        World &world) {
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

static void reportLosses(const Parameter &parameter, size_t stage,
                         Losses losses, std::vector<std::string> &warnings) {
  for (const auto &[code, fact, remedy] :
       findLossWarnings(parameter.names.front(),
                        stage ? parameter.gather : parameter.storage, losses)) {
    if (code == "clipped" && parameter.failOnOverflow)
      throw Error(
          concat(fact, ", and the policy says `overflow: error`; ", remedy));
    warnings.push_back(concat(fact, "; ", remedy, " [", code, "]"));
  }
}

LoadReport loadWeights(const Schedule &schedule, const std::string &path,
                       const Weights &weights, World &world, const Team &team) {
  WeightSources sources;
  std::vector<ParameterEncoder> encoders;
  world.together([&] {
    sources = findWeights(schedule, path);
    for (ParameterId id = 0; id < schedule.parameters.size(); ++id)
      encoders.emplace_back(schedule, id, sources.tensors[id], weights, world,
                            team);
    for (size_t i = 0; i < schedule.residents.size(); ++i)
      loadResident(sources.tensors[encoders.size() + i],
                   schedule.buffers[schedule.residents[i].buffer].type,
                   weights.getResident(i));
  });
  for (size_t stage = 0; stage < maxStages; ++stage)
    shareScales(encoders, stage, world);

  // The clipped and the zeroed of each parameter's stages, in turn.
  std::vector<int64_t> counts;
  world.together([&] {
    for (ParameterEncoder &encoder : encoders) {
      // Measuring here, and not before, reads from disk only once.
      if (!encoder.needsOtherProcesses())
        for (size_t stage = 0; stage < maxStages; ++stage)
          encoder.setScales(stage, encoder.measure(stage));
      bool counted = encoder.isSharded() || world.getLocalRanks().front() == 0;
      for (Losses losses : encoder.encode())
        counts.insert(counts.end(),
                      {counted * losses.clipped, counted * losses.zeroed});
    }
  });
  world.reduceSum(counts);
  world.publishShards();

  LoadReport report{.files = std::move(sources.files)};
  world.together([&] {
    for (ParameterId id = 0; id < encoders.size(); ++id)
      for (size_t stage = 0; stage < encoders[id].getNumStages(); ++stage) {
        const int64_t *pair = &counts[2 * (id * maxStages + stage)];
        reportLosses(schedule.parameters[id], stage, {pair[0], pair[1]},
                     report.warnings);
      }
  });
  return report;
}

} // namespace diecast
