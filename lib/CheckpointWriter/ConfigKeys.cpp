// Chooses what the output's config keeps of the input's quantization_config.

#include "ConfigKeys.h"

#include "diecast/Checkpoint/Config.h"
#include "diecast/Support/Error.h"

#include <algorithm>

namespace fs = std::filesystem;

namespace diecast {

Json readConfigIfAny(const fs::path &folder) {
  try {
    Json config = parseJson(
        quoteNonFinite(readJsonText(folder / configFileName, maxConfigBytes)));
    return config.is_object() ? config : Json();
  } catch (const Error &) {
    return {};
  }
}

Json readScheme(const fs::path &folder) {
  Json config = readConfigIfAny(folder), scheme = Json::object();
  for (const char *place :
       {"/text_config/compression_config", "/text_config/quantization_config",
        "/compression_config", "/quantization_config"})
    if (Json::json_pointer pointer(place);
        config.contains(pointer) && config[pointer].is_object())
      scheme.update(config[pointer]);
  return scheme;
}

/// These hold whatever format the weights have.
static bool isBesideWeights(const std::string &key) {
  return key.starts_with("kv_cache_") || key == "transform_config" ||
         key == "sparsity_config";
}

/// A way to round activations suits some formats of weights only, and its
/// static scales exist only beside the weights that were quantised.
static void carryActivations(Json &old, Json &scheme, bool hasSameWeights,
                             std::set<std::string> &lost) {
  bool holds = hasSameWeights && old["quant_method"] == scheme["quant_method"];
  if (const char *key = "activation_scheme"; old[key] == "static") {
    if (holds)
      scheme[key] = old[key];
    else
      lost.insert(key);
  }
  for (const char *key : {"input_activations", "output_activations"}) {
    std::set<Json> found;
    for (const Json &group : old["config_groups"])
      found.insert(group.contains(key) ? group[key] : Json());
    if (std::ranges::all_of(found, &Json::is_null))
      continue;
    if (!holds || found.size() > 1) {
      lost.insert(key);
      continue;
    }
    for (Json &group : scheme["config_groups"])
      group[key] = *found.begin();
  }
}

static bool changesCodes(const ConvertedTensor &tensor) {
  return (tensor.part.format.isQuantised() || tensor.source->isQuantised()) &&
         !tensor.source->holds(tensor.getEncoding());
}

std::string convertConfig(const fs::path &folder,
                          const std::string &quantization,
                          std::span<const ConvertedTensor> tensors,
                          std::set<std::string> &leftOut) {
  Json old = readScheme(folder), others = Json::object();
  for (const auto &[key, value] : old.items())
    if (isBesideWeights(key) && !value.empty())
      others[key] = value;
  // With no quantised weight before or after, there is nothing in it to
  // convert.
  if (!others.empty() &&
      std::ranges::none_of(tensors, [](const ConvertedTensor &tensor) {
        return tensor.part.format.isQuantised() || changesCodes(tensor);
      }))
    return readFile(folder / configFileName);

  std::set<std::string> lost;
  Json scheme = quantization.empty() ? Json() : parseJson(quantization);
  carryActivations(old, scheme,
                   !quantization.empty() &&
                       std::ranges::none_of(tensors, changesCodes),
                   lost);
  for (const auto &[key, value] : others.items())
    if (quantization.empty())
      lost.insert(key);
    else
      scheme[key] = value;
  for (const std::string &key : lost)
    leftOut.insert("quantization_config." + key);
  return replaceQuantization(folder,
                             quantization.empty() ? "" : printJson(scheme));
}

} // namespace diecast
