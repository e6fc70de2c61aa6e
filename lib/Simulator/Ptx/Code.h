// A kernel decoded for running.

#ifndef DIECAST_LIB_SIMULATOR_PTX_CODE_H
#define DIECAST_LIB_SIMULATOR_PTX_CODE_H

#include "Program.h"
#include "Ptx/Syntax.h"

#include <bit>

namespace diecast::simulator::ptx {

inline constexpr int warpSize = 32;
template <typename T> using Lanes = std::array<T, warpSize>;

/// A set of lanes.
using Mask = uint32_t;
inline constexpr Mask allLanes = ~Mask(0);

inline int getFirstLane(Mask mask) { return std::countr_zero(mask); }

[[gnu::always_inline]] inline void forEachLane(Mask mask, auto &&visit) {
  for (; mask; mask &= mask - 1)
    visit(getFirstLane(mask));
}

/// Numbers 32 bits in each lane of a warp. Registers, special registers and
/// constants are all rows. A 64-bit value has its upper half in the next row, a
/// narrow one leaves its upper bits unspecified, and a predicate is 0 or 1.
using Row = uint32_t;
/// Takes results that nobody reads, and stands for an absent operand.
inline constexpr Row sinkRow = 0;
inline constexpr Row carryRow = 2;
inline constexpr Row firstFreeRow = 3;
/// What an undefined register holds: a NaN, and an address in no allocation.
inline constexpr uint32_t unsetValue = 0x7fff7fff;

/// As on hardware, the first KiB of shared memory is the system's.
inline constexpr uint32_t sharedBase = 1024;

enum class Rounding : uint8_t { Nearest, Zero, Down, Up };

/// An instruction's modifiers.
struct Mode {
  Type type;
  Type sourceType;
  Rounding rounding = Rounding::Nearest;
  bool ftz = false;
  bool sat = false;
  bool relu = false;
  /// The predicate operand is written with `!`.
  bool negate = false;
  /// Its meaning is the handler's.
  uint8_t variant = 0;
};

struct Address {
  Space space = Space::Generic;
  bool isWide = false;
  Row base = sinkRow;
  int64_t offset = 0;
};

class Warp;
struct Instruction;
using Handler = void (*)(Warp &, const Instruction &, Mask);

struct Instruction {
  Handler run = nullptr;
  Row guard = sinkRow;
  bool isGuardNegated = false;
  /// It touches a register that a wgmma uses.
  bool isWatched = false;
  /// For a `.sync` instruction, the mask of lanes that run it together.
  Row members = sinkRow;
  /// For most, the destination and then the sources.
  std::array<Row, 6> rows{};
  Mode mode;
  /// Its meaning is the handler's.
  uint32_t immediate = 0;
  int line = 0;
  /// Operands in braces, or a branch's targets.
  std::vector<uint32_t> list;
  std::array<Address, 3> addresses;
  /// What `run` calls, if it only sets the rounding.
  Handler rounded = nullptr;

  enum class Role : uint8_t {
    Other,
    Branch,
    /// A plain `mov`.
    Copy,
    /// A barrier at which lanes may meet from different instructions.
    Barrier,
    WarpGroupProduct,
  };
  Role role = Role::Other;
  std::vector<Row> reads;
  std::vector<Row> writes;
  std::string text;
};

/// Where a thread is in its launch.
struct Place {
  const Launch &launch;
  std::array<uint32_t, 3> block;
  uint32_t thread;

  std::array<uint32_t, 3> getThreadIndex() const {
    auto [x, y, z] = launch.block;
    return {thread % x, thread / x % y, thread / x / y};
  }
};

struct SpecialRegister {
  uint32_t (*get)(const Place &, int axis) = nullptr;
  int axis = 0;
  Row row = sinkRow;
};

struct Code {
  std::string name;
  Target target;
  std::vector<Instruction> instructions;
  Row rowCount = firstFreeRow;
  std::vector<std::pair<Row, uint32_t>> constants;
  std::vector<SpecialRegister> specials;
  std::vector<Kernel::Parameter> parameters;
  uint32_t parameterBytes = 0;
  uint32_t localBytes = 0;
  /// With the padding that aligns dynamic shared memory.
  uint32_t staticSharedBytes = 0;
  std::optional<std::array<uint32_t, 3>> requiredBlock;
  uint64_t maxThreads = 0;
};

} // namespace diecast::simulator::ptx

#endif // DIECAST_LIB_SIMULATOR_PTX_CODE_H
