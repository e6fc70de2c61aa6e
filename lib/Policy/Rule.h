// One rule of a policy: its selectors, and the fields that it sets.

#ifndef DIECAST_LIB_POLICY_RULE_H
#define DIECAST_LIB_POLICY_RULE_H

#include "Pattern.h"
#include "diecast/Numerics/Format.h"

#include <array>

namespace diecast::policy {

/// The selectors that take patterns, and their keys.
enum Selector : uint8_t { ByName, ByModule, ByClass, ByFunction };
inline constexpr std::array selectors = {ByName, ByModule, ByClass, ByFunction};
inline constexpr std::array selectorKeys = {"name", "module", "class",
                                            "function"};

struct Rule {
  bool has(Selector selector) const { return !patterns[selector].empty(); }

  /// Whether it decides anything about the uses that it selects, whatever their
  /// kind. `output` is for weights alone, `math` for ops, `unit` for modules.
  bool setsEveryKind() const {
    return storage || compute || gather || reduce || wire || frozen || skip ||
           failOnOverflow || group || reshard;
  }

  Place place;
  bool inPreset = false;

  std::array<std::vector<Pattern>, selectors.size()> patterns;
  std::vector<Kind> kinds;

  std::optional<Format> storage, gather, wire;
  std::optional<DType> compute, output, reduce;
  std::optional<std::string> group;
  std::optional<bool> frozen, reshard, skip, unit, failOnOverflow, optional;
  bool fp32Math = false;
};

} // namespace diecast::policy

#endif // DIECAST_LIB_POLICY_RULE_H
