// Branches, exits, sleeps and block-wide barriers.

#include "Ptx/Block.h"
#include "Ptx/Instructions.h"

namespace diecast::simulator::ptx {

void branch(Warp &warp, const Instruction &instruction, Mask mask) {
  warp.jump(mask, instruction.list[0]);
}

void exitLanes(Warp &warp, const Instruction &, Mask mask) { warp.exit(mask); }

static void branchByIndex(Warp &warp, const Instruction &instruction,
                          Mask mask) {
  forEachLane(mask, [&](int lane) {
    auto index = warp.get<uint32_t>(instruction.rows[0], lane);
    if (index >= instruction.list.size())
      failLane(lane, "expected an index below ", instruction.list.size(),
               ", found ", index);
    warp.jump(Mask(1) << lane, instruction.list[index]);
  });
}

static void trap(Warp &, const Instruction &, Mask mask) {
  failLane(getFirstLane(mask), "the kernel trapped");
}

static void sleep(Warp &warp, const Instruction &, Mask) { warp.sleep(); }

/// Gathering the lanes is all there is to it.
static void synchroniseWarp(Warp &, const Instruction &, Mask) {}

/// The rows are a result, the barrier, its threads and a predicate.
template <bool Waits>
static void arrive(Warp &warp, const Instruction &instruction, Mask mask) {
  auto get = [&](int i) {
    return warp.get<uint32_t>(instruction.rows[i], getFirstLane(mask));
  };
  Mask votes = instruction.mode.variant
                   ? warp.getMask(instruction.rows[3], instruction.mode.negate)
                   : 0;
  warp.block.arrive(warp, get(1), get(2), Waits, votes & mask);
}

static Handler decodeBarrier(Decoder &d) {
  if (d.take("warp")) {
    d.expect("sync");
    d.takeMembers();
    d.instruction.role = Instruction::Role::Barrier;
    return synchroniseWarp;
  }
  if (d.take("cluster"))
    d.refuse();
  d.take("cta");
  bool isAligned = d.take("aligned") || d.getName() == "bar";
  d.involveWholeWarp();
  int kind = d.expectOneOf({"sync", "arrive", "red"});
  bool reduces = kind == 2;
  if (reduces) {
    d.mode.variant = Count + d.expectOneOf({"popc", "and", "or"});
    d.addDestination(d.takeType());
  } else {
    d.addRow(sinkRow);
    if (!isAligned)
      d.instruction.role = Instruction::Role::Barrier;
  }
  d.addSource(b32);
  if (!d.hasOperand() || d.isPredicate(d.peek()))
    d.addConstant(0);
  else
    d.addSource(b32);
  if (reduces) {
    d.mode.negate = d.peek().isNegated;
    d.addSource(pred);
  }
  return kind == 1 ? arrive<false> : arrive<true>;
}

static const Symbol &getLabel(Decoder &d, const Operand &operand) {
  const Symbol *symbol = d.findSymbol(operand);
  if (!symbol || !symbol->label)
    d.fail(concat("expected a label, found '", operand.name, "'"));
  return *symbol;
}

Handler decodeControl(Decoder &d) {
  std::string_view name = d.getName();
  if (name == "bra" || name == "brx") {
    d.take("uni");
    d.instruction.role = Instruction::Role::Branch;
    if (name == "bra") {
      d.instruction.list.push_back(*getLabel(d, d.next()).value);
      return branch;
    }
    d.expect("idx");
    d.addSource(b32);
    for (const Operand &target : getLabel(d, d.next()).label->targets)
      d.instruction.list.push_back(*getLabel(d, target).value);
    return branchByIndex;
  }
  if (name == "ret" || name == "exit") {
    d.take("uni");
    return exitLanes;
  }
  if (name == "nanosleep") {
    d.expect("u32");
    d.addSource(b32);
    return sleep;
  }
  if (name == "bar" || name == "barrier")
    return decodeBarrier(d);
  return name == "trap" ? trap : nullptr;
}

} // namespace diecast::simulator::ptx
