// Chooses how to save scales and describe them, so that other tools load them.

#include "Convention.h"

#include "diecast/Support/Json.h"
#include "diecast/Support/Text.h"

#include <algorithm>

namespace diecast {
namespace {

using Names = std::vector<std::string>;

/// How other tools describe a format. The rounding of its scales leaves no mark
/// in a file, so formats that differ only in that have one scheme.
struct Scheme {
  DType element;
  DType scale;
  Plane::Group group;
  /// transformers' `quant_method`, or empty if it has none.
  std::string_view method;
  /// compressed-tensors' `format` and `strategy`.
  std::string_view format;
  std::string_view strategy;
};

constexpr Scheme schemes[] = {
    // clang-format off
    {DType::E4M3, DType::F32,  Plane::perTensor,  "fp8",   "float-quantized", "tensor"},
    {DType::E4M3, DType::F32,  Plane::perChannel, "",      "float-quantized", "channel"},
    {DType::E4M3, DType::F32,  {128, 128},        "fp8",   "float-quantized", "block"},
    {DType::E4M3, DType::E8M0, {1, 32},           "mxfp8", "mxfp8-quantized", "group"},
    // clang-format on
};

/// Null if no other tool knows the format.
const Scheme *findScheme(Format format) {
  if (format.getNumPlanes() != 2)
    return nullptr;
  const Plane &scale = format.getOnlyScale();
  for (const Scheme &scheme : schemes)
    if (scheme.element == format.element && scheme.scale == scale.type &&
        scheme.group == scale.group)
      return &scheme;
  return nullptr;
}

bool isSplit(const ConvertedTensor &tensor) {
  return tensor.part.shape != tensor.getEncoding().shape;
}

/// The modules whose `weight` it is, under any of its names.
Names listModules(const ConvertedTensor &tensor) {
  std::set<std::string> names(tensor.names.begin(), tensor.names.end());
  names.insert(tensor.target->name);
  names.insert(tensor.target->aliases.begin(), tensor.target->aliases.end());
  constexpr std::string_view leaf = ".weight";
  Names modules;
  for (const std::string &name : names)
    if (name.ends_with(leaf))
      modules.push_back(name.substr(0, name.size() - leaf.size()));
  return modules;
}

class Chooser {
public:
  Chooser(std::span<const ConvertedTensor> tensors,
          std::span<const CopiedTensor> copies, const ModuleClasses &classes)
      : tensors(tensors), copies(copies), classes(classes) {}

  Convention choose() {
    std::set<std::string> foreign;
    for (const ConvertedTensor &tensor : tensors) {
      Format format = tensor.part.format;
      if (const Scheme *scheme = findScheme(format))
        scaled[scheme].push_back(&tensor);
      else if (format.isQuantised())
        foreign.insert(format.getName());
    }
    if (!foreign.empty())
      convention.warnings.push_back(concat(
          "transformers and compressed-tensors have no convention for ",
          printNames(Names(foreign.begin(), foreign.end())),
          ", so there is no quantization_config, and loaders other than "
          "Diecast's will apply no scale; use fp8_e4m3:tensor, :channel, "
          ":block or mxfp8 for every fp8 tensor [no-convention]"));
    else if (scaled.size() > 1 ||
             (!scaled.empty() && scaled.begin()->first->method.empty()))
      chooseCompressedTensors();
    else if (!scaled.empty())
      chooseTransformers(*scaled.begin()->first, scaled.begin()->second);
    return convention;
  }

private:
  using Tensors = std::vector<const ConvertedTensor *>;

  /// IR may name no classes, and a checkpoint's experts are no modules of it.
  bool isA(const std::string &module, std::string_view name) const {
    auto entry = classes.find(module);
    return entry == classes.end() ? name == "Linear"
                                  : std::ranges::count(entry->second, name) > 0;
  }

  bool isWeightOf(const ConvertedTensor &tensor,
                  const std::set<std::string> &kinds) const {
    Names modules = listModules(tensor);
    return tensor.part.shape.size() == 2 && !modules.empty() &&
           std::ranges::all_of(modules, [&](const std::string &module) {
             return std::ranges::any_of(
                 kinds, [&](auto &kind) { return isA(module, kind); });
           });
  }

  /// The modules that a loader must leave as they are.
  Names listWideModules() const {
    Names modules;
    for (const ConvertedTensor &tensor : tensors) {
      const std::string &name = tensor.target->name;
      if (tensor.part.format.isScaled() || tensor.part.shape.size() < 2)
        continue;
      if (std::string owner = name.substr(0, name.rfind('.'));
          owner.ends_with(".experts") && !std::ranges::count(modules, owner))
        modules.push_back(owner);
      std::ranges::move(listModules(tensor), std::back_inserter(modules));
    }
    for (const CopiedTensor &tensor : copies)
      if (std::string owner = tensor.name.substr(0, tensor.name.rfind('.'));
          tensor.source.shape.size() >= 2 &&
          (tensor.name.ends_with(".weight") ||
           (owner.ends_with(".experts") &&
            !std::ranges::count(modules, owner))))
        modules.push_back(owner);
    return modules;
  }

  void warnOfNoLoader(const Names &names, std::string_view reason) {
    if (!names.empty())
      convention.warnings.push_back(
          concat(reason, ", so it will fail on or misread ", printNames(names),
                 "; skip these in the policy, unless Diecast alone is to load "
                 "them [no-loader]"));
  }

  void chooseTransformers(const Scheme &scheme, const Tensors &members) {
    Names wide = listWideModules(), unknown, ragged;
    Json config = {{"quant_method", scheme.method},
                   {"activation_scheme", "dynamic"},
                   {"weight_block_size", nullptr},
                   {"modules_to_not_convert", wide},
                   {"ignored_layers", wide}};
    if (scheme.group != Plane::perTensor)
      config["weight_block_size"] = {scheme.group.channels, scheme.group.depth};
    for (const ConvertedTensor *tensor : members) {
      const Encoding &part = tensor->part;
      if (part.shape.size() != 2 || listModules(*tensor).empty())
        unknown.push_back(tensor->target->name);
      else if (part.shape[0] % part.group[0] || part.shape[1] % part.group[1])
        ragged.push_back(tensor->target->name);
      // On a GPU it would otherwise load another layer's codes with no scale.
      else if (!isWeightOf(*tensor, {"Linear"}) ||
               (isSplit(*tensor) && scheme.group == Plane::perTensor))
        config["dequantize"] = true;
    }
    warnOfNoLoader(unknown, "transformers dequantises only a matrix that is a "
                            "module's `weight`");
    warnOfNoLoader(ragged, "where transformers dequantises, as on a CPU, it "
                           "takes no last block to be short");
    convention.scales = {"_scale_inv", {}};
    convention.quantization = printJson(config);
  }

  static Json describeWeights(const Scheme &scheme) {
    bool isFloat = ElementType{scheme.element}.isFloat();
    Json weights = {{"num_bits", getBitWidth(scheme.element)},
                    {"type", isFloat ? "float" : "int"},
                    {"symmetric", true},
                    {"dynamic", false},
                    {"strategy", scheme.strategy}};
    if (scheme.strategy == "block")
      weights["block_structure"] = {scheme.group.channels, scheme.group.depth};
    if (scheme.strategy == "group")
      weights["group_size"] = scheme.group.depth;
    if (scheme.scale == DType::E8M0)
      weights["scale_dtype"] = "torch.uint8";
    return weights;
  }

  Names listTargets(const Tensors &members) const {
    bool takesAllLinears = scaled.size() == 1;
    Names targets(takesAllLinears, "Linear");
    for (const ConvertedTensor *tensor : members)
      for (const std::string &module : listModules(*tensor))
        if (!takesAllLinears || !isA(module, "Linear"))
          targets.push_back(module);
    return targets;
  }

  void chooseCompressedTensors() {
    Json groups = Json::object();
    Names unknown;
    std::string_view format = scaled.begin()->first->format;
    for (const auto &[scheme, members] : scaled) {
      if (scheme->format != format)
        format = "mixed-precision";
      std::string key = concat("group_", groups.size());
      groups[key] = {{"targets", listTargets(members)},
                     {"weights", describeWeights(*scheme)},
                     {"format", scheme->format}};
      for (const ConvertedTensor *tensor : members)
        if (!isWeightOf(*tensor, {"Linear", "Embedding"}))
          unknown.push_back(tensor->target->name);
    }
    warnOfNoLoader(unknown, "compressed-tensors loads only the weight of a "
                            "Linear or an Embedding");
    convention.scales = {"_scale", {1}, /*repeatsForAliases=*/true};
    convention.quantization = printJson({{"quant_method", "compressed-tensors"},
                                         {"format", format},
                                         {"quantization_status", "compressed"},
                                         {"config_groups", groups},
                                         {"ignore", listWideModules()}});
  }

  std::span<const ConvertedTensor> tensors;
  std::span<const CopiedTensor> copies;
  const ModuleClasses &classes;
  /// In the order of the table.
  std::map<const Scheme *, Tensors> scaled;
  Convention convention;
};

} // namespace

Convention chooseConvention(std::span<const ConvertedTensor> tensors,
                            std::span<const CopiedTensor> copies,
                            const ModuleClasses &classes) {
  return Chooser(tensors, copies, classes).choose();
}

} // namespace diecast
