// Refuses the saved tensors that a model does not take, but that it could not
// do without: those of a quantisation scheme, or of another model.
//
// A tensor is judged by the innermost module of the model that its name lies
// in. Beside a weight, in a layer and in a list of layers, only what the tables
// name may be unused. Elsewhere it belongs to a part that the model leaves out.

#include "diecast/Checkpoint/Unused.h"

#include "Schemes.h"
#include "diecast/Support/Arithmetic.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

#include <algorithm>
#include <charconv>
#include <fnmatch.h>

namespace diecast {
namespace {

// The tables hold shell patterns for the end of a name, from a dot.

/// With these an engine rounds activations to fp8. One for each input would be
/// a factor that the weight was divided by, so they must be single values.
constexpr const char *activationScales[] = {
    "input_scale",
    "*_input_scale",
    "input_scale_ub",
    "input_zero_point",
    "activation_scale",
    "*_activation_scale",
    "activation_scaling_factor",
    "act_scale",
    "scale_input",
    "output_scale",
    "output_zero_point",
    "input_quantizer._amax",
    "output_quantizer._amax",
};

constexpr const char *harmlessAnywhere[] = {
    // Scales of a KV cache, and of attention in fp8.
    "[qkv]_scale", "kv_scale", "[qkv]_zero_point", "[kv]_proj.[kv]_bias",
    "prob_scale", "prob_output_scale", "kv_cache_scaling_factor",
    "*_bmm_quantizer._amax",
    // Rotations that are already in the weights.
    "*_weight_input.weight", "*_weight_output.weight",
    // Records and markers.
    "num_batches_tracked", "_extra_state", "total_ops", "total_params",
    "scaled_fp8", "weight_shape",
    // What a session saves beside a weight: its form for the backward pass,
    // and the formats that it has passed through.
    "*_diecast_copy*", "*_diecast_formats",
    // DeBERTa-v3's offsets from its generator's tables, which are in the
    // weights.
    "*_embeddings._weight",
    // What a model works out for itself.
    "position_ids", "*inv_freq"};

constexpr const char *harmlessInLayers[] = {
    // Masks and tables of positions, which older releases saved.
    "*attn.bias", "*attention.bias", "masked_bias", "*mask", "cos_cached",
    "sin_cached", "rotary*.*", "rope.*", "embed_positions", "*slopes",
    "relative_coords_table", "_float_tensor",
    // T5's first checkpoints have one that no release has read.
    "EncDecAttention.relative_attention_bias.weight",
    // Parts that a call may leave out.
    "crossattention.*", "ln_cross_attn.*", "pooler.*", "*head.*"};

/// The entries of such a list are not layers, and a model may take a few.
constexpr const char *listsOfHeads[] = {"*head.", "*heads.", "classifier.",
                                        "classifiers."};

bool matches(std::span<const char *const> patterns, const std::string &name) {
  return std::ranges::any_of(patterns, [&](const char *pattern) {
    return fnmatch((std::string("*.") + pattern).c_str(), ("." + name).c_str(),
                   0) == 0;
  });
}

/// The number that `name` starts with, if that is all of its first step.
std::optional<int64_t> readIndex(std::string_view name) {
  std::string step(name.substr(0, name.find('.')));
  const char *last = step.data() + step.size();
  int64_t index = 0;
  auto [end, code] = std::from_chars(step.data(), last, index);
  return code == std::errc() && end == last ? std::optional(index)
                                            : std::nullopt;
}

/// `layers.#.fc.` for `layers.3.fc.`, so that it stands for every layer's.
std::string eraseIndices(std::string_view name) {
  std::string erased;
  while (!name.empty()) {
    std::string_view step = name.substr(0, name.find('.'));
    erased.append(readIndex(step) ? "#" : step).append(".");
    name.remove_prefix(std::min(step.size() + 1, name.size()));
  }
  return erased;
}

std::string getModuleName(const std::string &name) {
  return name.substr(0, name.rfind('.') + 1);
}

bool isAllZeros(const FileTensor &tensor) {
  constexpr int64_t longest = 1 << 24;
  return tensor.hasData() && tensor.bytes <= longest &&
         tensor.readBytes(0, tensor.bytes).find_first_not_of('\0') ==
             std::string::npos;
}

bool holdsIntegers(const FileTensor &tensor) {
  return tensor.dtype.starts_with('I') || tensor.dtype.starts_with('U') ||
         tensor.dtype == "BOOL";
}

struct Module {
  /// True if the model reads any tensor in it, however deep.
  bool isRead = false;
  /// Its own tensor that a scheme could have changed, if the model reads one.
  const ModelTensor *weight = nullptr;
  /// One more than the highest number among its entries, if it is a list.
  int64_t length = 0;
};

class Judge {
public:
  Judge(std::span<const ModelTensor> model, const Config &config)
      : config(config) {
    modules[""];
    for (const ModelTensor &tensor : model)
      add(tensor);
  }

  void check(const FileTensor &tensor, bool whole) {
    std::string owner = getModuleName(tensor.name);
    while (!modules.contains(owner))
      owner = getModuleName(owner.substr(0, owner.size() - 1));
    const Module &module = modules.at(owner);
    if (!module.isRead || names.contains(tensor.name) ||
        matches(harmlessAnywhere, tensor.name))
      return;
    std::string rest = tensor.name.substr(owner.size());
    // Every other module of the checkpoint lies in the root.
    if (module.weight &&
        (!owner.empty() || rest.find('.') == std::string::npos ||
         rest.starts_with(module.weight->name))) {
      if (whole || module.weight->isFp8)
        checkBesideWeight(tensor, *module.weight);
    } else if (!whole) {
      return;
    } else if (std::optional<int64_t> index = readIndex(rest);
               index && module.length) {
      checkEntry(tensor, owner, *index);
    } else if (eraseIndices(owner).find('#') != std::string::npos) {
      checkInLayer(tensor, owner);
    }
  }

private:
  void add(const ModelTensor &tensor) {
    const std::string &name = tensor.name;
    names.insert(name);
    shapes.emplace(eraseIndices(name), tensor.shape);
    for (size_t end = 0; end != std::string::npos;) {
      Module &module = modules[name.substr(0, end)];
      module.isRead |= tensor.isRead;
      if (std::optional<int64_t> index = readIndex(name.substr(end));
          index && *index < INT64_MAX)
        module.length = std::max(module.length, *index + 1);
      size_t dot = name.find('.', end);
      end = dot == std::string::npos ? dot : dot + 1;
      if (dot == std::string::npos && tensor.isRead &&
          (tensor.isFp8 || (!module.weight && name.ends_with("weight"))))
        module.weight = &tensor;
    }
  }

  static void checkBesideWeight(const FileTensor &tensor,
                                const ModelTensor &weight) {
    if (tensor.hasData() && ("." + tensor.name).ends_with(".comfy_quant"))
      return checkComfyMarker(tensor);
    bool isStack = weight.shape.size() == 3;
    if (matches(activationScales, tensor.name) &&
        countElements(tensor.shape) <= (isStack ? 2 * weight.shape[0] : 1))
      return;
    bool isBias = tensor.name.ends_with("bias");
    if (isBias && isAllZeros(tensor))
      return;
    throw Error(concat(
        tensor.describe(), " lies beside '", weight.name,
        "', whose values may mean something else without it, but neither the "
        "model nor Diecast takes it; ",
        isBias ? "pass the weights that the model was exported with"
               : "pass weights to which it has been applied",
        ", or remove it if it has no effect"));
  }

  void checkInLayer(const FileTensor &tensor, const std::string &owner) const {
    // A layer that shares another's keys and values is saved with its own.
    std::string pattern = eraseIndices(getModuleName(tensor.name));
    auto next = shapes.lower_bound(pattern);
    bool isInOtherLayers = getModuleName(tensor.name) != owner &&
                           next != shapes.end() &&
                           next->first.starts_with(pattern);
    if (isInOtherLayers || holdsIntegers(tensor) ||
        matches(harmlessInLayers, tensor.name) ||
        matches(activationScales, tensor.name))
      return;
    throw Error(concat(tensor.describe(), " is part of '",
                       owner.substr(0, owner.size() - 1),
                       "', but the model has no such tensor there; pass the "
                       "weights that the model was exported with, or remove it "
                       "if it has no effect"));
  }

  void checkEntry(const FileTensor &tensor, const std::string &list,
                  int64_t index) {
    int64_t length = modules.at(list).length;
    bool isDraft = index >= length && index - length < config.draftLayers &&
                   config.layers.value_or(length) == length;
    // One more entry that is like no layer is a head, as in a Sequential.
    auto [first, end] = shapes.equal_range(eraseIndices(tensor.name));
    bool isHead = index >= length && std::none_of(first, end, [&](auto &like) {
                    return !tensor.hasData() || like.second == tensor.shape;
                  });
    if (isDraft || matches(listsOfHeads, list) ||
        (isHead && heads.try_emplace(list, index).first->second == index))
      return;
    throw Error(concat(
        "the checkpoint has more layers than the model: ", tensor.describe(),
        " is in '", list, index, "', which the model lacks; pass the weights ",
        "that the model was exported with, or remove the extra layers. If "
        "they are draft layers, config.json must count them in "
        "num_nextn_predict_layers"));
  }

  const Config &config;
  /// By names that end in a dot, except the root's, which is empty.
  std::map<std::string, Module> modules;
  std::set<std::string> names;
  /// By names without indices.
  std::multimap<std::string, std::vector<int64_t>> shapes;
  /// The entry of each list that has been taken for a head.
  std::map<std::string, int64_t> heads;
};

} // namespace

void checkUnused(std::span<const ModelTensor> model, bool whole,
                 std::span<const FileTensor> unused, const Config &config) {
  if (unused.empty())
    return;
  Judge judge(model, config);
  for (const FileTensor &tensor : unused)
    judge.check(tensor, whole);
}

} // namespace diecast
