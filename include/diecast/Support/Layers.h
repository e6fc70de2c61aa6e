// Finds the numbers of repeated layers in dotted names.

#ifndef DIECAST_SUPPORT_LAYERS_H
#define DIECAST_SUPPORT_LAYERS_H

#include "diecast/Support/Text.h"

#include <algorithm>
#include <string_view>
#include <vector>

namespace diecast {

/// The digits in `name` that number a layer, outermost first. PyTorch writes
/// `layers.0` and Flax `layers_0`. A leaf module such as GPT-2's `ln_1` is no
/// layer, so the second form must hold other modules, or be called a layer or a
/// block.
inline std::vector<std::string_view> findLayerNumbers(std::string_view name) {
  std::vector<std::string_view> numbers;
  while (!name.empty()) {
    std::string_view part = name.substr(0, name.find('.'));
    name.remove_prefix(std::min(part.size() + 1, name.size()));
    std::string_view digits =
        part.substr(part.find_last_not_of("0123456789") + 1);
    std::string stem = toLower(part.substr(0, part.size() - digits.size()));
    bool holdsModules = name.find('.') != std::string_view::npos;
    bool isLayer = stem.empty() || (stem.ends_with('_') && holdsModules);
    for (const char *word : {"layer_", "layers_", "block_", "blocks_"})
      isLayer |= stem.ends_with(word);
    if (isLayer && !digits.empty())
      numbers.push_back(digits);
  }
  return numbers;
}

} // namespace diecast

#endif // DIECAST_SUPPORT_LAYERS_H
