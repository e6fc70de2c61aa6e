// Writes a checkpoint again, in the formats of a manifest.

#include "diecast/CheckpointWriter/Convert.h"

#include "Companions.h"
#include "ConfigKeys.h"
#include "Convention.h"
#include "Encoder.h"
#include "Extras.h"
#include "OutputFolder.h"
#include "diecast/Checkpoint/Config.h"
#include "diecast/Checkpoint/SavedWeights.h"
#include "diecast/Numerics/Losses.h"
#include "diecast/Support/Json.h"
#include "diecast/Support/Text.h"

#include <algorithm>

#include <unistd.h>

namespace fs = std::filesystem;

namespace diecast {

static SavedWeights findSources(const Manifest &manifest,
                                const Conversion &conversion) {
  std::vector<WeightRequest> requests;
  for (const Manifest::Tensor &tensor : manifest.getTensors()) {
    Format format = tensor.encoding.format;
    // Any floats can be encoded, as any can be read into fp32.
    requests.push_back(
        {tensor.aliases, tensor.encoding.shape,
         format.isExact() ? format.element : DType::F32,
         tensor.isBuffer || conversion.unread.contains(tensor.name)});
    requests.back().names.insert(requests.back().names.begin(), tensor.name);
  }
  return findSavedWeights(conversion.weights, requests, conversion.defaults);
}

static bool isInFiles(const SavedTensor &tensor, const SavedWeights &saved) {
  return std::ranges::binary_search(
      saved.files, tensor.getParts().front().codes.file->getPath());
}

/// Every shard is open while a checkpoint is read, so there are never many.
static int64_t chooseShardBytes(const Manifest &manifest) {
  constexpr int64_t usualBytes = 1'000'000'000, usualMostShards = 200;
  return std::max(usualBytes, manifest.getByteSize() / usualMostShards);
}

/// diffusers looks for another name than transformers.
static std::string chooseStem(const SavedWeights &saved) {
  constexpr const char *diffusers = "diffusion_pytorch_model";
  return std::ranges::any_of(saved.files,
                             [](const fs::path &file) {
                               return file.filename().string().starts_with(
                                   diffusers);
                             })
             ? diffusers
             : "model";
}

static void copyFile(const fs::path &source, const std::string &name,
                     OutputFolder &folder, const Conversion &conversion) {
  InputFile input(source);
  SizedFile output = folder.create(name, input.getSize(), {&source, 1},
                                   access(source.c_str(), X_OK) ? 0666 : 0777);
  output.copy(0, input, 0, input.getSize(),
              [&](int64_t) { conversion.checkInterrupt(); });
  folder.finish(name, output);
}

static int64_t countDataBytes(std::span<const Shard> shards) {
  int64_t bytes = 0;
  for (const Shard &shard : shards)
    bytes += shard.bytes - std::ssize(shard.header);
  return bytes;
}

static Json describeShards(std::span<const Shard> shards) {
  Json map = Json::object();
  for (const Shard &shard : shards)
    for (const std::string &name : shard.names)
      map[name] = shard.fileName;
  return {{"metadata", {{"total_size", countDataBytes(shards)}}},
          {"weight_map", std::move(map)}};
}

/// Returns the warnings about what the values lost.
static std::vector<std::string> writeShards(std::span<const Shard> shards,
                                            std::span<const fs::path> weights,
                                            OutputFolder &folder,
                                            const Conversion &conversion) {
  std::vector<SizedFile> files;
  for (const Shard &shard : shards)
    files.emplace_back(folder.create(shard.fileName, shard.bytes, weights))
        .write(0, shard.header.data(), std::ssize(shard.header));
  std::vector<std::vector<Losses>> losses =
      encodeShards(shards, files, conversion.threads, conversion.onProgress);
  std::vector<std::string> warnings;
  for (size_t i = 0; i < shards.size(); ++i) {
    conversion.checkInterrupt();
    folder.finish(shards[i].fileName, files[i]);
    for (size_t j = 0; j < losses[i].size(); ++j) {
      const Manifest::Tensor &tensor = *shards[i].tensors[j].target;
      reportLosses(tensor.name, tensor.encoding, losses[i][j],
                   tensor.failOnOverflow, warnings);
    }
  }
  return warnings;
}

/// Adds a warning for the buffers that the output will lack.
static std::vector<ConvertedTensor>
listTensors(const Manifest &manifest, const SavedWeights &saved,
            const Extras &extras, const Conversion &conversion,
            std::vector<std::string> &warnings) {
  std::vector<ConvertedTensor> tensors;
  std::vector<std::string> absent;
  for (size_t i = 0; const Manifest::Tensor &tensor : manifest.getTensors()) {
    const std::optional<SavedTensor> &source = saved.tensors[i++];
    if (!source && !conversion.unread.contains(tensor.name))
      absent.push_back(tensor.name);
    // Other loaders do not expect a buffer that only the IR has values for.
    if (source && (!tensor.isBuffer || isInFiles(*source, saved)))
      tensors.emplace_back(tensor, *source);
  }
  for (const auto &[target, source] : extras.scaled)
    tensors.emplace_back(target, source).names = {target.name};
  if (!absent.empty())
    warnings.push_back(
        concat("the checkpoint lacks the buffers ", printNames(absent),
               ", and so does the output; a loader must compute them, as "
               "transformers does those that it never saves [missing-buffer]"));
  return tensors;
}

ConversionSummary convertCheckpoint(const Manifest &manifest,
                                    const Conversion &conversion) {
  SavedWeights saved = findSources(manifest, conversion);
  Extras extras = findExtras(conversion.weights, saved, manifest);
  std::vector<std::string> warnings;
  std::vector<ConvertedTensor> tensors =
      listTensors(manifest, saved, extras, conversion, warnings);
  Convention convention =
      chooseConvention(tensors, extras.copied, conversion.classes);
  warnings.insert(warnings.begin(), convention.warnings.begin(),
                  convention.warnings.end());
  conversion.onWarnings(warnings);
  std::string stem = chooseStem(saved);
  std::vector<Shard> shards =
      layOutShards(tensors, extras.copied, convention.scales, stem,
                   conversion.shardBytes ? conversion.shardBytes
                                         : chooseShardBytes(manifest),
                   extras.metadata);

  std::error_code code;
  fs::path configFile = saved.folder / configFileName;
  bool hasConfig = !saved.folder.empty() && fs::exists(configFile, code);
  // A file with no config beside it may lie among anything.
  Companions companions;
  if (hasConfig || fs::is_directory(conversion.weights, code))
    companions = listCompanions(saved, extras.files, conversion.output);
  std::string index = concat(stem, indexSuffix), config;
  std::set<std::string> files{index};
  if (hasConfig || !convention.quantization.empty()) {
    config = convertConfig(saved.folder, convention.quantization, tensors,
                           companions.leftOut);
    files.insert(configFileName);
  }
  for (const Shard &shard : shards) {
    files.insert(shard.fileName);
    companions.leftOut.insert(companions.copied.extract(shard.fileName));
  }
  files.insert(companions.copied.begin(), companions.copied.end());

  std::vector<fs::path> weights(extras.files.begin(), extras.files.end());
  std::vector<fs::path> inputs = conversion.inputs;
  for (const std::string &name : companions.copied)
    inputs.push_back(saved.folder / name);
  OutputFolder folder(conversion.output, files, saved.folder, weights, inputs);
  if (!config.empty())
    folder.write(configFileName, config, {&configFile, size_t(hasConfig)});
  for (const std::string &name : companions.copied)
    copyFile(saved.folder / name, name, folder, conversion);
  folder.check();
  conversion.onWarnings(writeShards(shards, weights, folder, conversion));

  ConversionSummary summary{
      .tensors = std::ssize(tensors) + std::ssize(extras.copied),
      .shards = std::ssize(shards),
      .bytes = countDataBytes(shards),
      .leftOut = std::move(companions.leftOut),
      .kept = folder.commit(index, describeShards(shards))};
  summary.leftOut.merge(extras.leftOut);
  for (const Extras::Scaled &extra : extras.scaled)
    summary.extras.push_back(extra.target.name);
  for (const CopiedTensor &extra : extras.copied)
    summary.extras.push_back(extra.name);
  return summary;
}

} // namespace diecast
