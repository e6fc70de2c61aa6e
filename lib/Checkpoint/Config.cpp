// Reads and writes the config.json of a Hugging Face folder.

#include "diecast/Checkpoint/Config.h"

#include "Schemes.h"
#include "diecast/Checkpoint/Marks.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Files.h"
#include "diecast/Support/Text.h"

namespace fs = std::filesystem;

namespace diecast {

/// Older releases of compressed-tensors wrote the second.
constexpr const char *quantizationKeys[] = {"quantization_config",
                                            "compression_config"};
constexpr const char *draftKeys[] = {"num_nextn_predict_layers",
                                     "num_mtp_layers", "mtp_num_layers",
                                     "mtp_num_hidden_layers"};
/// ModelOpt writes it, and its older releases nothing in config.json.
constexpr const char *modelOptFileName = "hf_quant_config.json";

static Error refuse(const fs::path &file, const Error &cause) {
  return Error(concat("'", file.string(), "' is not a model's config: ",
                      cause.what(), "; correct it, or download it again"));
}

static Json readObject(const fs::path &folder, const char *name) {
  fs::path file = folder / name;
  if (std::error_code code;
      folder.empty() || !fs::exists(fs::symlink_status(file, code)))
    return Json::object();
  try {
    Json config =
        parseJson(quoteNonFinite(readJsonText(file, maxConfigBytes)), 1 << 20);
    if (!config.is_object())
      throw Error("expected a JSON object");
    return config;
  } catch (const Error &error) {
    throw refuse(file, error);
  }
}

/// Null unless `object` is one, and has the key.
static const Json &getMember(const Json &object, const char *key) {
  static const Json null;
  auto member = object.find(key);
  return member == object.end() ? null : *member;
}

static void addBlock(const Json &scheme, const char *key, Quantization &found) {
  const Json &size = getMember(scheme, key);
  if (size.is_null())
    return;
  auto getSide = [&](size_t i) { return getInteger(size[i]).value_or(0); };
  if (!size.is_array() || size.size() != 2 || getSide(0) < 1 || getSide(1) < 1)
    throw Error(concat("expected two positive whole numbers for '", key,
                       "', found ", printJson(size).substr(0, 80)));
  found.blocks.emplace(getSide(0), getSide(1));
}

static void addSchemes(const Json &config, Quantization &found) {
  if (const Json &method = getMember(config, "quant_method");
      method.is_string())
    found.method = toLower(method.get<std::string>());
  addBlock(config, "weight_block_size", found);
  for (const Json &group : getMember(config, "config_groups")) {
    const Json &weights = getMember(group, "weights");
    addBlock(weights, "block_structure", found);
    found.hasChannels |= getMember(weights, "strategy") == "channel";
    if (int64_t size = getInteger(getMember(weights, "group_size")).value_or(0);
        size > 0)
      found.blocks.emplace(1, size);
  }
}

bool Quantization::needsScales() const { return isFp8Method(method); }

/// `section` is a config, or the part of one for a tower of the model.
static void addSection(const Json &section, Config &found) {
  Quantization &quantization = found.quantization;
  for (const char *key : quantizationKeys) {
    checkScheme(getMember(section, key), key, quantization.file);
    try {
      addSchemes(getMember(section, key), quantization);
    } catch (const Error &error) {
      throw refuse(quantization.file, error);
    }
  }
  for (const char *key : draftKeys)
    if (int64_t count = getInteger(getMember(section, key)).value_or(0);
        count > 0) {
      found.draftLayers = count;
      found.layers = getInteger(getMember(section, "num_hidden_layers"));
    }
}

/// Looks at bytes, for a file that cannot be parsed. UTF-16 has zeros between.
static bool namesQuantization(const fs::path &path) {
  if (std::error_code code; !fs::is_regular_file(path, code))
    return false;
  InputFile file(path);
  std::string text = file.read(0, std::min(file.getSize(), maxConfigBytes));
  std::erase(text, '\0');
  return std::ranges::any_of(quantizationKeys, [&](const char *key) {
    return text.find(key) != std::string::npos;
  });
}

static Config readConfigFiles(const fs::path &folder) {
  Config found{.quantization = {.file = folder / configFileName}};
  Json config = Json::object();
  try {
    config = readObject(folder, configFileName);
  } catch (const Error &error) {
    if (namesQuantization(found.quantization.file))
      throw;
    found.fault = error.what();
  }
  for (const Json &section : config)
    addSection(section, found);
  addSection(config, found);

  const Json modelOpt = readObject(folder, modelOptFileName);
  for (const auto &[key, scheme] : modelOpt.items())
    checkScheme(key == "quantization" ? scheme : Json{{key, scheme}},
                "quantization", folder / modelOptFileName);
  if (found.quantization.method.empty() && !modelOpt.empty())
    found.quantization = {.file = folder / modelOptFileName,
                          .method = "modelopt"};
  return found;
}

static bool isFromDiecast(const FileTensor &tensor) {
  auto producer = tensor.metadata->find("producer");
  return producer != tensor.metadata->end() &&
         (producer->second == "diecast.export" ||
          producer->second == sessionProducer);
}

Config readConfig(const Checkpoint &checkpoint) {
  if (checkpoint.folder.empty())
    return {};
  std::set<const InputFile *> files;
  bool isExport = !checkpoint.tensors.empty();
  for (const auto &[name, tensor] : checkpoint.tensors)
    if (files.insert(tensor.file.get()).second) {
      checkMetadata(tensor);
      isExport &= isFromDiecast(tensor);
    }
  // What an export or a session saved needs no config, even if it lies in the
  // model's own folder.
  return isExport ? Config() : readConfigFiles(checkpoint.folder);
}

std::string replaceQuantization(const fs::path &folder,
                                std::string_view quantization) {
  Json config = readObject(folder, configFileName);
  for (const char *key : quantizationKeys) {
    config.erase(key);
    for (Json &section : config)
      if (section.is_object())
        section.erase(key);
  }
  if (!quantization.empty())
    config[quantizationKeys[0]] = parseJson(quantization);
  return unquoteNonFinite(config.dump(2)) + "\n";
}

} // namespace diecast
