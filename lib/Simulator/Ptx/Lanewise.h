// Makes handlers from functions of one lane's values.

#ifndef DIECAST_LIB_SIMULATOR_PTX_LANEWISE_H
#define DIECAST_LIB_SIMULATOR_PTX_LANEWISE_H

#include "Ptx/Instructions.h"
#include "Ptx/Warp.h"

#include <utility>

namespace diecast::simulator::ptx {

template <typename F, typename... Sources>
void runLanewise(Warp &warp, const Instruction &instruction, Mask mask) {
  Mode mode = instruction.mode;
  std::array rows = instruction.rows;
  [&]<size_t... I>(std::index_sequence<I...>) {
    warp.set(rows[0], mask, [&](int lane) {
      if constexpr (std::is_invocable_v<F, Sources...>) [[clang::always_inline]]
        return F()(warp.get<Sources>(rows[I + 1], lane)...);
      else [[clang::always_inline]]
        return F()(mode, warp.get<Sources>(rows[I + 1], lane)...);
    });
  }(std::index_sequence_for<Sources...>());
}

template <typename F, typename R, typename... Sources>
Handler getLanewise(R (F::*)(Sources...) const) {
  return runLanewise<F, Sources...>;
}

template <typename F, typename R, typename... Sources>
Handler getLanewise(R (F::*)(const Mode &, Sources...) const) {
  return runLanewise<F, Sources...>;
}

/// The lambda takes the mode, if it likes, and then the sources. It also runs
/// on the values of idle lanes, so it must not trap.
template <typename F> Handler lanewise(F) {
  return getLanewise(&F::operator());
}

/// Calls `select` with a value of the unsigned type that holds `type`.
Handler forWidth(Decoder &d, Type type, const auto &select) {
  if (type.bits == 8)
    d.refuse();
  return type.bits == 64 ? select(uint64_t{}) : select(uint32_t{});
}

/// Calls `select` with a value of the integer type that is `type`.
Handler forInteger(Decoder &d, Type type, const auto &select) {
  if (!type.isInteger() || type.bits == 8)
    d.refuse();
  if (type.bits == 16)
    return type.isSigned() ? select(int16_t{}) : select(uint16_t{});
  if (type.bits == 32)
    return type.isSigned() ? select(int32_t{}) : select(uint32_t{});
  return type.isSigned() ? select(int64_t{}) : select(uint64_t{});
}

/// Extends the low `type.bits` of `value`.
inline uint64_t extend(uint64_t value, Type type) {
  int spare = 64 - type.bits;
  return type.isSigned() ? int64_t(value << spare) >> spare
                         : value << spare >> spare;
}

} // namespace diecast::simulator::ptx

#endif // DIECAST_LIB_SIMULATOR_PTX_LANEWISE_H
