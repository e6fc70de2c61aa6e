// Reads a checkpoint for another loader, which matches names to a model itself.

#include "diecast/Checkpoint/Dequantize.h"

#include "diecast/Checkpoint/SavedWeights.h"

#include <algorithm>

namespace diecast {

static bool holdsCodes(const FileTensor &tensor) {
  // ComfyUI's marker is in fp8 too, and has no scale.
  return (tensor.dtype == "F8_E4M3" || tensor.dtype == "F8_E5M2" ||
          tensor.dtype == "F8_E4M3FNUZ") &&
         !tensor.name.ends_with("scaled_fp8") &&
         !tensor.name.ends_with("_scale");
}

/// Saving drops one name of a tied pair, but not the scale beside it.
static bool repeatsScales(const FileTensor &tensor,
                          const Checkpoint &checkpoint,
                          std::span<const SavedTensor> tensors) {
  size_t suffix = tensor.name.rfind("_scale");
  if (suffix == std::string::npos ||
      !tensor.name.substr(0, suffix).ends_with("weight") ||
      checkpoint.tensors.contains(tensor.name.substr(0, suffix)))
    return false;
  std::string bytes = tensor.file->read(tensor.offset, tensor.bytes);
  return std::ranges::any_of(tensors, [&](const SavedTensor &other) {
    const std::optional<FileTensor> &scales = other.getParts().front().scales;
    return scales && scales->shape == tensor.shape &&
           scales->file->read(scales->offset, scales->bytes) == bytes;
  });
}

std::vector<SavedTensor> listWithScales(const Checkpoint &checkpoint) {
  readConfig(checkpoint);
  std::vector<WeightRequest> requests;
  for (const auto &[name, tensor] : checkpoint.tensors)
    if (holdsCodes(tensor))
      requests.push_back({{name}, tensor.shape});
  if (requests.empty())
    return {};
  SavedWeights saved = findSavedWeights(checkpoint.path, requests);
  std::vector<SavedTensor> tensors;
  tensors.reserve(checkpoint.tensors.size());
  for (std::optional<SavedTensor> &tensor : saved.tensors)
    tensors.push_back(std::move(*tensor));
  for (const FileTensor &tensor : saved.unusedTensors)
    if (!repeatsScales(tensor, checkpoint, tensors))
      tensors.push_back(
          {tensor.shape, {{.name = tensor.name, .codes = tensor}}});
  return tensors;
}

/// The loader may have added or dropped a prefix, or changed the name further.
static FileTensor findLeftOver(const Checkpoint &checkpoint,
                               const std::string &name) {
  auto found = checkpoint.tensors.find(name);
  if (found == checkpoint.tensors.end())
    found = std::ranges::find_if(checkpoint.tensors, [&](const auto &entry) {
      return name.ends_with("." + entry.first) ||
             entry.first.ends_with("." + name);
    });
  FileTensor tensor =
      found == checkpoint.tensors.end() ? FileTensor() : found->second;
  tensor.name = name;
  return tensor;
}

void checkLeftOver(const Checkpoint &checkpoint,
                   std::span<const ModelTensor> model,
                   std::span<const std::string> names) {
  std::vector<FileTensor> unused;
  for (const std::string &name : names)
    unused.push_back(findLeftOver(checkpoint, name));
  checkUnused(model, /*whole=*/true, unused, readConfig(checkpoint));
}

} // namespace diecast
