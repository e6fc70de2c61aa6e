// Finds the checkpoint's tensors that the model does not take, such as a draft
// head or the scales of a KV cache, and decides how they come along.

#include "Extras.h"

#include "ConfigKeys.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

#include <algorithm>

namespace fs = std::filesystem;

namespace diecast {
namespace {

/// The output's names have the model's prefix in place of the checkpoint's, and
/// a tensor must stay beside its module's others.
class Renamer {
public:
  explicit Renamer(const SavedWeights &saved) {
    for (const std::optional<SavedTensor> &tensor : saved.tensors) {
      if (!tensor)
        continue;
      const std::string &model = tensor->getParts().front().name;
      const std::string &file = tensor->getParts().front().codes.name;
      if (file != model && file.ends_with(model)) {
        dropped = file.substr(0, file.size() - model.size());
      } else if (file != model && model.ends_with(file)) {
        added = model.substr(0, model.size() - file.size());
        roots.insert(getRoot(file));
      }
    }
  }

  std::string apply(const std::string &name) const {
    if (roots.contains(getRoot(name)))
      return added + name;
    return name.substr(name.starts_with(dropped) ? dropped.size() : 0);
  }

private:
  static std::string getRoot(const std::string &name) {
    return name.substr(0, name.find('.'));
  }

  std::string dropped;
  std::string added;
  /// The first parts of the names that lack the prefix, such as GPT-2's `h`.
  std::set<std::string> roots;
};

/// `model-of-00003.safetensors` for each of three shards, and else the path.
std::string getSeries(const fs::path &file) {
  std::string path = file.lexically_normal();
  size_t end = path.rfind("-of-");
  if (end == std::string::npos || end == 0 ||
      path.find('/', end) != std::string::npos)
    return path;
  size_t start = path.find_last_not_of("0123456789", end - 1) + 1;
  return path.erase(start, end - start);
}

/// Only the input's quantization_config says what such a tensor's bits mean.
void checkNotPacked(const FileTensor &tensor, const fs::path &folder) {
  const std::string &name = tensor.name;
  bool isInteger =
      tensor.dtype.starts_with('I') || tensor.dtype.starts_with('U');
  if (isInteger &&
      (name.ends_with("weight") || name.ends_with("weight_packed") ||
       name.ends_with("_blocks")) &&
      !readScheme(folder).empty())
    throw Error(concat(tensor.describe(),
                       " is quantised to integers, which the output's config "
                       "could not describe; pass the unquantised or fp8 "
                       "weights"));
}

Encoding chooseEncoding(const SavedTensor &source, const Manifest &manifest) {
  const std::vector<int64_t> &shape = source.getShape();
  std::vector<int64_t> channels{0};
  if (shape.size() == 3)
    channels.push_back(1);
  for (const Manifest::Tensor &tensor : manifest.getTensors())
    if (Format format = tensor.encoding.format;
        format.isScaled() && (shape.size() == 2 || shape.size() == 3))
      if (Encoding encoding = Encoding::get(shape, format, channels);
          source.holds(encoding))
        return encoding;
  return {shape, {DType::F32}, {}};
}

void addMetadata(const SavedWeights &saved, Extras &extras) {
  std::set<const Metadata *> seen;
  Metadata all;
  for (const std::optional<SavedTensor> &tensor : saved.tensors)
    if (tensor)
      if (const Metadata *own = tensor->getParts().front().codes.metadata.get();
          own && seen.insert(own).second)
        all.insert(own->begin(), own->end());
  // An export's marks would say that the output's config does not apply to it.
  if (all["producer"] == "diecast.export")
    return;
  for (const auto &[key, text] : all) {
    auto has = [&](const char *word) {
      return toLower(key).find(word) != std::string::npos;
    };
    if (has("quant") || has("hash") || has("checksum"))
      extras.leftOut.insert("__metadata__." + key);
    else if (key != "format" && !text.empty())
      extras.metadata.emplace(key, text);
  }
}

} // namespace

Extras findExtras(const fs::path &weights, const SavedWeights &saved,
                  const Manifest &manifest) {
  Extras extras;
  addMetadata(saved, extras);
  std::set<std::string> series;
  for (const fs::path &file : saved.files) {
    extras.files.insert(file.lexically_normal());
    series.insert(getSeries(file));
  }
  std::vector<FileTensor> unused;
  std::vector<WeightRequest> requests;
  for (const FileTensor &tensor : saved.unusedTensors) {
    if (!series.contains(getSeries(tensor.file->getPath())))
      continue;
    checkNotPacked(tensor, saved.folder);
    extras.files.insert(tensor.file->getPath().lexically_normal());
    if (std::string name = "." + tensor.name;
        name.ends_with(".comfy_quant") || name.ends_with(".scaled_fp8")) {
      extras.leftOut.insert(tensor.name);
      continue;
    }
    unused.push_back(tensor);
    if (tensor.dtype.starts_with("F8_E4") || tensor.dtype.starts_with("F8_E5"))
      if (tensor.shape.size() >= 2)
        requests.push_back({{tensor.name}, tensor.shape});
  }

  Renamer renamer(saved);
  std::set<std::string> taken;
  if (!requests.empty())
    for (auto &tensor : findSavedWeights(weights, requests).tensors) {
      if (!tensor || !tensor->isScaled())
        continue;
      const SavedPart &part = tensor->getParts().front();
      taken.insert({part.codes.name, part.scales.value_or(part.codes).name});
      Manifest::Tensor target{.name = renamer.apply(part.codes.name),
                              .encoding = chooseEncoding(*tensor, manifest)};
      extras.scaled.push_back({std::move(target), std::move(*tensor)});
    }
  for (const FileTensor &tensor : unused)
    if (!taken.contains(tensor.name))
      extras.copied.push_back({renamer.apply(tensor.name), tensor});
  return extras;
}

} // namespace diecast
