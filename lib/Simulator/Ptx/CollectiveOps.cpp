// Exchanges between the lanes of a warp.

#include "Ptx/Instructions.h"
#include "Ptx/Reduction.h"
#include "Ptx/Warp.h"

namespace diecast::simulator::ptx {
namespace {
enum Shuffle : uint8_t { Upward, Downward, Butterfly, Indexed };
enum Vote : uint8_t { AllVote, AnyVotes, Uniform, Ballot };
} // namespace

static void shuffle(Warp &warp, const Instruction &instruction, Mask mask) {
  auto [result, valid, value, operand, bounds, unused] = instruction.rows;
  uint8_t kind = instruction.mode.variant;
  Lanes<uint32_t> isInRange;
  warp.set(result, mask, [&](int lane) {
    int b = warp.get<int>(operand, lane) & 31, c = warp.get<int>(bounds, lane);
    int segment = c >> 8 & 31, first = lane & segment,
        last = first | (c & 31 & ~segment);
    int source = kind == Upward      ? lane - b
                 : kind == Downward  ? lane + b
                 : kind == Butterfly ? lane ^ b
                                     : first | (b & ~segment);
    isInRange[lane] = kind == Upward ? source >= last : source <= last;
    source = isInRange[lane] ? source : lane;
    // What an absent lane gives is undefined.
    return mask >> source & 1 ? warp.get<uint32_t>(value, source) : unsetValue;
  });
  warp.setRow(valid, mask, isInRange);
}

static void vote(Warp &warp, const Instruction &instruction, Mask mask) {
  Mask votes = warp.getMask(instruction.rows[1], instruction.mode.negate);
  warp.set(instruction.rows[0], mask, [&](int lane) -> uint32_t {
    Mask members = warp.get<Mask>(instruction.members, lane) & mask,
         ayes = votes & members;
    switch (instruction.mode.variant) {
    case AllVote:
      return ayes == members;
    case AnyVotes:
      return ayes != 0;
    case Uniform:
      return ayes == members || !ayes;
    default:
      return ayes;
    }
  });
}

static void reduceLanes(Warp &warp, const Instruction &instruction, Mask mask) {
  Mask reduced = 0;
  uint32_t total = 0;
  warp.set(instruction.rows[0], mask, [&](int lane) {
    Mask members = warp.get<Mask>(instruction.members, lane) & mask;
    if (members && members != reduced) {
      reduced = members;
      total = warp.get<uint32_t>(instruction.rows[1], getFirstLane(members));
      forEachLane(members & (members - 1), [&](int other) {
        total = reduce(instruction.mode, total,
                       warp.get<uint32_t>(instruction.rows[1], other));
      });
    }
    return total;
  });
}

static void elect(Warp &warp, const Instruction &instruction, Mask mask) {
  int leader = getFirstLane(mask);
  warp.set(instruction.rows[0], mask, [&](int) { return leader; });
  warp.set(instruction.rows[1], mask, [&](int lane) { return lane == leader; });
}

static void getActiveMask(Warp &warp, const Instruction &instruction,
                          Mask mask) {
  warp.set(instruction.rows[0], mask, [&](int) { return mask; });
}

Handler decodeCollective(Decoder &d) {
  std::string_view name = d.getName();
  Handler handler = nullptr;
  if (name == "activemask") {
    d.expect("b32");
    d.addDestination(b32);
    return getActiveMask;
  }
  if (name == "shfl") {
    d.mode.variant = d.expectOneOf({"up", "down", "bfly", "idx"});
    d.expect("b32");
    d.addDestinationPair(b32);
    for (int i = 0; i < 3; ++i)
      d.addSource(b32);
    handler = shuffle;
  } else if (name == "vote") {
    d.mode.variant = d.expectOneOf({"all", "any", "uni", "ballot"});
    d.addDestination(d.takeType());
    d.mode.negate = d.peek().isNegated;
    d.addSource(pred);
    handler = vote;
  } else if (name == "redux") {
    d.requireTarget(80);
    if (takeReduction(d) > Reduction::Xor || d.mode.type.isFloat())
      d.refuse();
    d.addOperands(b32, {b32});
    handler = reduceLanes;
  } else if (name == "elect") {
    d.requireTarget(90);
    d.addDestinationPair(b32);
    handler = elect;
  } else {
    return nullptr;
  }
  d.expect("sync");
  d.takeMembers();
  return handler;
}

} // namespace diecast::simulator::ptx
