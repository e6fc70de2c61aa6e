// The loops by which the threads of a grid share out work.

#include "ToGPU/Dispatch/Grid.h"

#include "ToGPU/Dispatch/Dispatch.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace diecast::dispatch {

/// Several times what the largest GPUs hold at once.
constexpr int64_t mostBlocks = 4096;
/// From this many runs, a block shares a row; below, a warp does.
constexpr int64_t runsForBlock = 2 * nestThreads;

static Value constant(ImplicitLocOpBuilder &b, int64_t value) {
  return arith::ConstantIndexOp::create(b, value);
}

static Value toIndex(ImplicitLocOpBuilder &b, Value number) {
  return arith::IndexCastUIOp::create(b, b.getIndexType(), number);
}

Values emitLoop(ImplicitLocOpBuilder &b, Value lower, Value upper, Value stride,
                ValueRange carried, function_ref<Values(Value, Values)> body) {
  auto loop =
      scf::ForOp::create(b, lower, upper, stride, carried,
                         [](OpBuilder &, Location, Value, ValueRange) {});
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(loop.getBody());
  scf::YieldOp::create(
      b, body(loop.getInductionVar(), ValueRange(loop.getRegionIterArgs())));
  return loop.getResults();
}

/// Each block takes `share` of `count` things at a time, and this thread the
/// one at `offset` among those.
static Value emitGridLoop(ImplicitLocOpBuilder &b,
                          const emit::TargetInfo &target, Value count,
                          Value share, Value offset,
                          function_ref<void(Value)> body) {
  Value first = arith::AddIOp::create(
      b, offset,
      arith::MulIOp::create(b, toIndex(b, target.getBlockId(b)), share));
  Value stride =
      arith::MulIOp::create(b, toIndex(b, target.getNumBlocks(b)), share);
  emitLoop(b, first, count, stride, {}, [&](Value position, const Values &) {
    body(position);
    return Values();
  });
  Value blocks = b.createOrFold<arith::CeilDivSIOp>(count, share);
  return b.createOrFold<arith::MinSIOp>(blocks, constant(b, mostBlocks));
}

Value forEachByThread(ImplicitLocOpBuilder &b, const emit::TargetInfo &target,
                      Value count, function_ref<void(Value)> body) {
  Value thread = toIndex(b, target.getThreadId(b));
  return emitGridLoop(b, target, count, constant(b, nestThreads), thread, body);
}

Lanes::Lanes(ImplicitLocOpBuilder &b, const emit::TargetInfo &target,
             Value runs)
    : thread(toIndex(b, target.getThreadId(b))), b(b), target(target),
      warpSize(target.chip.warpSize),
      isBlock(b.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::sge, runs,
                                            constant(b, runsForBlock))),
      lane(choose(thread,
                  arith::RemUIOp::create(b, thread, constant(b, warpSize)))) {}

Value Lanes::choose(Value forBlock, Value forWarp) const {
  return b.createOrFold<arith::SelectOp>(isBlock, forBlock, forWarp);
}

Value Lanes::forEachRow(Value rows, function_ref<void(Value)> body) const {
  Value warp = arith::DivUIOp::create(b, thread, constant(b, warpSize));
  Value share = choose(constant(b, 1), constant(b, nestThreads / warpSize));
  return emitGridLoop(b, target, rows, share, choose(constant(b, 0), warp),
                      body);
}

Values Lanes::forEachRun(Value runs, ValueRange carried,
                         function_ref<Values(Value, Values)> body) const {
  Value count = choose(constant(b, nestThreads), constant(b, warpSize));
  return emitLoop(b, lane, runs, count, carried, body);
}

Values Lanes::inBlock(function_ref<Values()> body,
                      function_ref<Values()> otherwise) const {
  if (std::optional<int64_t> known = getConstantIntValue(isBlock))
    return *known ? body() : otherwise();
  auto yield = [&](function_ref<Values()> side) {
    return
        [&, side](OpBuilder &, Location) { scf::YieldOp::create(b, side()); };
  };
  return scf::IfOp::create(b, isBlock, yield(body), yield(otherwise))
      .getResults();
}

void Lanes::inFirstLane(function_ref<void()> body) const {
  Value isFirst =
      arith::CmpIOp::create(b, arith::CmpIPredicate::eq, lane, constant(b, 0));
  scf::IfOp::create(b, isFirst, [&](OpBuilder &, Location) {
    body();
    scf::YieldOp::create(b);
  });
}

void Lanes::synchronize() const {
  inBlock(
      [&] {
        target.synchronizeBlock(b);
        return Values();
      },
      [&] {
        target.synchronizeWarp(b);
        return Values();
      });
}

} // namespace diecast::dispatch
