// What Diecast knows of the ways in which a checkpoint says how it is
// quantised. Anything else could change what a tensor means, and is refused.

#include "Schemes.h"

#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

#include <algorithm>
#include <ranges>

namespace diecast {
namespace {

constexpr std::string_view fp8Methods =
    "fp8|mxfp8|fbgemm_fp8|compressed-tensors|modelopt|quark";

/// These give a quantised weight another name, shape or dtype, so a float
/// tensor that fits the model is final, whatever else their configs say.
constexpr std::string_view packingMethods =
    "aqlm|auto-round|awq|bitsandbytes|eetq|exl2|exl3|gptq|hqq|mxfp4|torchao";

/// A key that Diecast honours, or that changes no tensor's meaning.
struct Key {
  /// Dots part the steps from the top of the scheme. A step is `*`, which also
  /// stands for each item of a list, or words with `|` between them.
  std::string_view path;
  /// The values that it may have. Empty for any, with all that lies inside.
  std::string_view values = {};
};

constexpr Key configKeys[] = {
    {"quant_method", fp8Methods},
    {"version|producer|global_compression_ratio|quantization_status"},

    // Which tensors are quantised, and to what type, shows in the tensors.
    {"ignore|ignored_layers|exclude|exclude_modules|modules_to_not_convert|"
     "modules_to_convert|fmt|expert_dtype|dequantize|"
     "is_checkpoint_fp8_serialized"},
    {"weight_block_size|group_size|weight_per_tensor"},
    {"scale_fmt", "float|ue8m0"},

    // Activations and the KV cache stay wide. The weights mean the same where
    // an engine rounds those to fp8.
    {"activation_scheme", "dynamic|static|none|tensor"},
    {"activation_scale_ub|act_per_tensor"},
    {"kv_cache_scheme|kv_cache_quant_algo|kv_cache_quant_config"},

    // compressed-tensors
    {"format", "dense|float-quantized|naive-quantized|mxfp8-quantized|"
               "mixed-precision|int-quantized|pack-quantized|"
               "nvfp4-pack-quantized|mxfp4-pack-quantized|fakequant"},
    {"config_groups.*.targets"},
    {"config_groups.*.format",
     "dense|float-quantized|naive-quantized|mxfp8-quantized|int-quantized|"
     "pack-quantized|nvfp4-pack-quantized|mxfp4-pack-quantized"},
    {"config_groups.*.weights.strategy",
     "tensor|channel|group|block|tensor_group"},
    {"config_groups.*.weights.type|num_bits|actorder"},
    {"config_groups.*.input_activations|output_activations.type", "float"},
    {"config_groups.*.input_activations|output_activations.num_bits", "8"},
    {"config_groups.*.input_activations|output_activations.strategy|actorder"},
    {"config_groups.*.weights|input_activations|output_activations.symmetric|"
     "dynamic|group_size|block_structure|scale_dtype|zp_dtype|observer|"
     "observer_kwargs"},
    {"sparsity_config.format", "dense"},
    {"sparsity_config.targets|ignore|global_sparsity|sparsity_structure|"
     "registry_requires_subclass"},
    // A rotation of weights alone was applied before they were saved. One at
    // any other location has to run with the model.
    {"transform_config.config_groups.*.apply.*.location",
     "weight_input|weight_output"},
    {"transform_config.config_groups.*.apply.*.targets|ignore|inverse"},
    {"transform_config.config_groups.*.type|randomize|requires_grad|head_dim|"
     "precision"},

    // ModelOpt
    {"quant_algo",
     "fp8|fp8_per_channel_per_token|fp8_pb_wo|mxfp8|mixed_precision"},
    {"quantized_layers.*.quant_algo",
     "fp8|fp8_per_channel_per_token|fp8_pb_wo|mxfp8"},
    {"quantized_layers.*.group_size"},

    // Quark
    {"quant_mode|softmax_quant_spec"},
    {"export.kv_cache_group|min_kv_scale|pack_method|weight_format|"
     "weight_merge_groups|kv_cache_post_rope"},
    {"global_quant_config.weight|target_device"},
    {"global_quant_config.input_tensors|output_tensors.dtype",
     "fp8_e4m3|fp8_e5m2"},
    {"global_quant_config.input_tensors|output_tensors.ch_axis|group_size|"
     "is_dynamic|is_scale_quant|mx_element_dtype|observer_cls|qscheme|"
     "round_method|scale_calculation_mode|scale_format|scale_type|symmetric"},
    {"layer_quant_config|layer_type_quant_config.*.weight|target_device|"
     "input_tensors|output_tensors"},
};

/// ComfyUI's `mxfp8` is not among them, since its scales are swizzled.
constexpr std::string_view comfyFormats = "float8_e4m3fn|float8_e5m2";

constexpr Key comfyLayerKeys[] = {{"format", comfyFormats},
                                  {"full_precision_matrix_mult"}};

constexpr Key comfyFileKeys[] = {{"format_version"},
                                 {"layers.*", comfyFormats},
                                 {"layers.*.format", comfyFormats},
                                 {"layers.*.full_precision_matrix_mult"}};

bool isAmong(std::string_view word, std::string_view words) {
  return std::ranges::any_of(std::views::split(words, '|'), [&](auto each) {
    return std::ranges::equal(each, word);
  });
}

class Checker {
public:
  /// `place` says where the scheme is, for messages.
  Checker(std::span<const Key> keys, std::string place)
      : keys(keys), place(std::move(place)) {}

  void check(const Json &value) {
    if (value.is_structured()) {
      for (const auto &[step, inner] : value.items()) {
        path.push_back(step);
        check(inner);
        path.pop_back();
      }
      return;
    }
    // Writers spell out every feature that they have, and most are off.
    if (value.is_null() || value == false)
      return;
    std::string word =
        toLower(value.is_string() ? value.get<std::string>() : value.dump());
    const Key *key = findKey();
    if (!key || !(key->values.empty() || isAmong(word, key->values)))
      throw refuse(value, key);
  }

private:
  const Key *findKey() const {
    for (const Key &key : keys) {
      size_t depth = 0;
      bool fits = true;
      for (auto step : std::views::split(key.path, '.')) {
        std::string_view words(step.begin(), step.end());
        fits = fits && depth < path.size() &&
               (words == "*" || isAmong(path[depth], words));
        ++depth;
      }
      if (fits && (key.values.empty() || depth == path.size()))
        return &key;
    }
    return nullptr;
  }

  Error refuse(const Json &value, const Key *key) const {
    std::string name, known;
    for (const std::string &step : path)
      name += (name.empty() ? "" : ".") + step;
    if (key)
      for (auto word : std::views::split(key->values, '|'))
        known += concat(known.empty() ? " (it knows " : ", ",
                        std::string_view(word.begin(), word.end()));
    return Error(
        concat(place, " has ", name, name.empty() ? "" : ": ",
               printJson(value).substr(0, 80), ", which Diecast does not apply",
               known, key ? ")" : "",
               ", and the weights may mean something else without it; pass the "
               "unquantised weights, or fp8 ones with a scale alone"));
  }

  std::span<const Key> keys;
  std::string place;
  std::vector<std::string> path;
};

/// Text that is no JSON stands for itself.
Json parseDescription(const std::string &text) {
  try {
    return parseJson(text);
  } catch (const Error &) {
    return text;
  }
}

} // namespace

bool isFp8Method(std::string_view method) {
  return isAmong(method, fp8Methods);
}

void checkScheme(const Json &scheme, std::string_view key,
                 const std::filesystem::path &file) {
  Checker checker(configKeys, concat("'", key, "' in '", file.string(), "'"));
  if (auto method = scheme.find("quant_method"); method != scheme.end()) {
    if (method->is_string() &&
        isAmong(toLower(method->get<std::string>()), packingMethods))
      return;
    // An unknown method explains its unknown keys, so it is named first.
    checker.check({{"quant_method", *method}});
  }
  checker.check(scheme);
}

void checkMetadata(const FileTensor &tensor) {
  for (const auto &[key, text] : *tensor.metadata) {
    if (toLower(key).find("quant") == std::string::npos)
      continue;
    Json scheme = parseDescription(text);
    const std::filesystem::path &file = tensor.file->getPath();
    if (key == "_quantization_metadata")
      Checker(comfyFileKeys, concat("'", key, "' in '", file.string(), "'"))
          .check(scheme);
    // Plain text, such as who quantised it, is a remark that no loader reads.
    else if (scheme.is_object())
      checkScheme(scheme, key, file);
  }
}

void checkComfyMarker(const FileTensor &marker) {
  constexpr int64_t longest = 1 << 16;
  Checker(comfyLayerKeys, marker.describe())
      .check(parseDescription(
          marker.readBytes(0, std::min(marker.bytes, longest))));
}

} // namespace diecast
