// The rule for the letters that name the axes of attention's operands.

#ifndef DIECAST_NUMERICS_ATTENTIONLAYOUT_H
#define DIECAST_NUMERICS_ATTENTIONLAYOUT_H

#include <algorithm>
#include <array>
#include <string_view>

namespace diecast {

/// `b` is the batch, `h` heads, `q` queries, `k` keys, `d` and `e` the depths
/// of keys and values, and `1` an axis of that size.
struct AttentionAxes {
  /// Those that the operand must have; its layout ends in the last.
  std::string_view required;
  /// Those along which it is repeated unless it has them.
  std::string_view optional;

  bool allows(std::string_view layout) const {
    auto isKnown = [&](char axis) {
      return axis == '1' || (std::ranges::count(layout, axis) == 1 &&
                             (std::ranges::count(required, axis) ||
                              std::ranges::count(optional, axis)));
    };
    auto isGiven = [&](char axis) { return std::ranges::count(layout, axis); };
    return layout.ends_with(required.back()) &&
           std::ranges::all_of(layout, isKnown) &&
           std::ranges::all_of(required, isGiven);
  }
};

/// The extent of the axis that each letter names.
template <typename Extent> struct AttentionExtents {
  Extent one, batch, heads, queries, keys, depth, valueDepth;

  Extent operator[](char axis) const {
    std::array extents{one, batch, heads, queries, keys, depth, valueDepth};
    return extents.at(std::string_view("1bhqkde").find(axis));
  }
};

/// Of the query, key, value, result and mask.
inline constexpr AttentionAxes attentionAxes[] = {
    {"qd", "bh"}, {"kd", "bh"}, {"ke", "bh"}, {"qe", "bh"}, {"k", "bhq"}};

} // namespace diecast

#endif // DIECAST_NUMERICS_ATTENTIONLAYOUT_H
