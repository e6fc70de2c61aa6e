// The wording of faults.

#ifndef DIECAST_LIB_SIMULATOR_PTX_MESSAGE_H
#define DIECAST_LIB_SIMULATOR_PTX_MESSAGE_H

#include "Device.h"

#include <charconv>
#include <concepts>
#include <string_view>

namespace diecast::simulator::ptx {

struct Hex {
  uint64_t value;
};

inline void append(std::string &text, std::string_view part) { text += part; }

void append(std::string &text, std::integral auto part) {
  text += std::to_string(part);
}

inline void append(std::string &text, Hex part) {
  std::array<char, 16> digits;
  text += "0x";
  text.append(digits.data(),
              std::to_chars(digits.begin(), digits.end(), part.value, 16).ptr);
}

inline void append(std::string &text, const std::array<uint32_t, 3> &index) {
  text += "(" + std::to_string(index[0]) + ", " + std::to_string(index[1]) +
          ", " + std::to_string(index[2]) + ")";
}

std::string concat(const auto &...parts) {
  std::string text;
  (append(text, parts), ...);
  return text;
}

/// A fault of one lane, to which its warp adds where it happened.
struct LaneFault : Fault {
  LaneFault(int lane, const std::string &what) : Fault(what), lane(lane) {}
  int lane;
};

[[noreturn, gnu::cold, gnu::noinline]] void failLane(int lane,
                                                     const auto &...parts) {
  throw LaneFault(lane, concat(parts...));
}

[[noreturn, gnu::cold, gnu::noinline]] void failLine(int line,
                                                     const auto &...parts) {
  throw Fault(concat("PTX line ", line, ": ", parts...));
}

} // namespace diecast::simulator::ptx

#endif // DIECAST_LIB_SIMULATOR_PTX_MESSAGE_H
