// Reads and writes the config.json of a Hugging Face folder.

#include "Checkpoint/Config.h"

#include "Support/Json.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

namespace fs = std::filesystem;

namespace diecast {

/// Older releases of compressed-tensors wrote the second.
constexpr const char *quantizationKeys[] = {"quantization_config",
                                            "compression_config"};

static Error refuse(const fs::path &file, const Error &cause) {
  return Error(concat("'", file.string(), "' is not a model's config: ",
                      cause.what(), "; correct it, or download it again"));
}

static Json readConfig(const fs::path &folder) {
  fs::path file = folder / configFileName;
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

bool Quantization::needsScales() const {
  return method == "fp8" || method == "mxfp8" || method == "fbgemm_fp8" ||
         method == "compressed-tensors";
}

Quantization readQuantization(const fs::path &folder) {
  const Json config = readConfig(folder);
  Quantization found{.file = folder / configFileName};
  try {
    for (const char *key : quantizationKeys) {
      addSchemes(getMember(getMember(config, "text_config"), key), found);
      addSchemes(getMember(config, key), found);
    }
  } catch (const Error &error) {
    throw refuse(found.file, error);
  }
  return found;
}

std::string replaceQuantization(const fs::path &folder,
                                std::string_view quantization) {
  Json config = readConfig(folder);
  for (const char *key : quantizationKeys) {
    config.erase(key);
    if (getMember(config, "text_config").is_object())
      config["text_config"].erase(key);
  }
  if (!quantization.empty())
    config[quantizationKeys[0]] = parseJson(quantization);
  return unquoteNonFinite(config.dump(2)) + "\n";
}

} // namespace diecast
