// The names under which older checkpoints hold a tensor, such as experts that
// were saved before they were stacks.

#include "Experts.h"

#include "diecast/Support/Text.h"

namespace diecast {

std::string SavedName::getPart(int64_t index) const {
  int64_t count = std::ssize(matrices);
  return isStack() ? concat(stem, index / count, ".", matrices[index % count],
                            ".weight")
                   : stem;
}

static std::vector<std::vector<std::string>>
listMatrices(std::string_view stack) {
  if (stack == "gate_up_proj")
    return {{"gate_proj", "up_proj"}, {"w1", "w3"}};
  if (stack == "down_proj")
    return {{"down_proj"}, {"w2"}};
  if (stack == "up_proj")
    return {{"up_proj"}};
  return {};
}

std::vector<SavedName> listSavedNames(const std::string &name,
                                      const std::vector<int64_t> &shape) {
  // Mixtral's checkpoints have another name for the router's module too.
  std::vector<std::string> wholeNames{name};
  constexpr std::string_view module = ".mlp.";
  if (size_t at = ("." + name).rfind(module); at != std::string::npos)
    wholeNames.push_back(
        std::string(name).replace(at, module.size() - 2, "block_sparse_moe"));
  // BERT's first checkpoints have TensorFlow's names.
  for (auto [ours, theirs] : {std::pair("LayerNorm.weight", "gamma"),
                              std::pair("LayerNorm.bias", "beta")})
    if (name.ends_with(ours))
      wholeNames.push_back(name.substr(0, name.rfind('.') + 1) + theirs);

  std::vector<SavedName> names;
  for (const std::string &whole : wholeNames) {
    names.push_back({whole});
    std::string stem = whole.substr(0, whole.rfind('.') + 1);
    if (shape.size() != 3 || shape[0] == 0 || !stem.ends_with("experts."))
      continue;
    for (std::vector<std::string> &matrices :
         listMatrices(whole.substr(stem.size())))
      if (shape[1] % std::ssize(matrices) == 0)
        names.push_back({stem, std::move(matrices)});
  }
  return names;
}

} // namespace diecast
