// Writes a checkpoint again, in the formats of a manifest.

#include "Convert/Convert.h"

#include "Checkpoint/Config.h"
#include "Checkpoint/SavedWeights.h"
#include "Convert/Convention.h"
#include "Convert/Encoder.h"
#include "Convert/OutputFolder.h"
#include "Support/Json.h"
#include "diecast/Numerics/Losses.h"
#include "diecast/Support/Text.h"

#include <algorithm>

namespace fs = std::filesystem;

namespace diecast {

static SavedWeights findSources(const Manifest &manifest,
                                const Conversion &conversion) {
  std::vector<WeightRequest> requests;
  for (const Manifest::Tensor &tensor : manifest.getTensors()) {
    requests.push_back(
        {tensor.aliases, tensor.encoding.shape, tensor.encoding.format.element,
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

/// A Hugging Face folder's tokenizer, code, licence and so on.
static std::vector<fs::path> listCompanions(const fs::path &folder) {
  static const std::set<fs::path> kinds{
      ".jinja", ".json", ".md", ".model", ".py", ".spm", ".tiktoken", ".txt"};
  // The last two describe the formats that the weights had before.
  static const std::set<std::string> replaced{
      configFileName, "hf_quant_config.json", "quantize_config.json"};
  std::vector<fs::path> files;
  std::error_code code;
  for (const fs::directory_entry &entry : fs::directory_iterator(folder, code))
    if (std::string name = entry.path().filename();
        (kinds.contains(entry.path().extension()) ||
         name.starts_with("LICEN") || name.starts_with("NOTICE")) &&
        !name.starts_with('.') && name.find(".index.") == std::string::npos &&
        !replaced.contains(name) && entry.is_regular_file(code))
      files.push_back(entry.path());
  return files;
}

static void copyFile(const fs::path &source, const OutputFolder &folder) {
  constexpr int64_t chunkBytes = 1 << 20;
  InputFile input(source);
  SizedFile output = folder.create(source.filename(), input.getSize());
  for (int64_t at = 0; at < input.getSize(); at += chunkBytes) {
    std::string chunk =
        input.read(at, std::min(input.getSize() - at, chunkBytes));
    output.write(at, chunk.data(), std::ssize(chunk));
  }
  output.close();
}

static int64_t countDataBytes(std::span<const Shard> shards) {
  int64_t bytes = 0;
  for (const Shard &shard : shards)
    bytes += shard.bytes - std::ssize(shard.header);
  return bytes;
}

static std::string printIndex(std::span<const Shard> shards,
                              const std::set<std::string> &files) {
  Json map = Json::object();
  for (const Shard &shard : shards)
    for (const std::string &name : shard.names)
      map[name] = shard.fileName;
  Json index = {
      {"metadata",
       {{"total_size", countDataBytes(shards)}, {ownedFilesKey, files}}},
      {"weight_map", std::move(map)}};
  return index.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

/// Returns the warnings about what the values lost.
static std::vector<std::string> writeShards(std::span<const Shard> shards,
                                            const OutputFolder &folder,
                                            const Conversion &conversion) {
  std::vector<SizedFile> files;
  for (const Shard &shard : shards)
    files.emplace_back(folder.create(shard.fileName, shard.bytes))
        .write(0, shard.header.data(), std::ssize(shard.header));
  std::vector<std::vector<Losses>> losses =
      encodeShards(shards, files, conversion.threads, conversion.onProgress);
  std::vector<std::string> warnings;
  for (size_t i = 0; i < shards.size(); ++i) {
    files[i].close();
    for (size_t j = 0; j < losses[i].size(); ++j) {
      const Manifest::Tensor &tensor = *shards[i].tensors[j].target;
      reportLosses(tensor.name, tensor.encoding, losses[i][j],
                   tensor.failOnOverflow, warnings);
    }
  }
  return warnings;
}

ConversionSummary convertCheckpoint(const Manifest &manifest,
                                    const Conversion &conversion) {
  SavedWeights saved = findSources(manifest, conversion);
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
  Convention convention = chooseConvention(tensors, conversion.classes);
  if (!absent.empty())
    convention.warnings.push_back(
        concat("the checkpoint lacks the buffers ", printNames(absent),
               ", and so does the output; a loader must compute them, as "
               "transformers does those that it never saves [missing-buffer]"));
  conversion.onWarnings(convention.warnings);
  std::string stem = chooseStem(saved);
  std::vector<Shard> shards =
      layOutShards(tensors, convention.scales, stem,
                   conversion.shardBytes ? conversion.shardBytes
                                         : chooseShardBytes(manifest));

  std::string index = concat(stem, indexSuffix), config;
  std::set<std::string> files{index};
  std::vector<fs::path> companions;
  std::error_code code;
  bool hasConfig =
      !saved.folder.empty() && fs::exists(saved.folder / configFileName, code);
  if (hasConfig)
    companions = listCompanions(saved.folder);
  if (hasConfig || !convention.quantization.empty()) {
    config = replaceQuantization(saved.folder, convention.quantization);
    files.insert(configFileName);
  }
  for (const fs::path &companion : companions)
    files.insert(companion.filename());
  for (const Shard &shard : shards)
    files.insert(shard.fileName);

  OutputFolder folder(conversion.output, files, saved.files, conversion.inputs);
  folder.write(index, printIndex(shards, files));
  if (!config.empty())
    folder.write(configFileName, config);
  for (const fs::path &companion : companions)
    copyFile(companion, folder);
  conversion.onWarnings(writeShards(shards, folder, conversion));
  folder.commit();
  return {std::ssize(tensors), std::ssize(shards), countDataBytes(shards),
          std::move(saved.unused)};
}

} // namespace diecast
