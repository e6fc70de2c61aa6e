// Takes a block's sums to the result: splits, scale, bias and activation.

#include "Conversion/ToGPU/Fragments.h"
#include "Conversion/ToGPU/GemmBlock.h"
#include "Conversion/ToGPU/Widen.h"
#include "diecast/Artifact/GpuABI.h"
#include "diecast/Dialect/IR/Dialect.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace diecast::emit {

namespace {

/// The sums go through shared memory. That transposes them for coalesced
/// stores, and lets one short loop serve any number of accumulators.
class Epilogue {
public:
  Epilogue(const GemmBlock &block, const Team &team, Value shared)
      : block(block), e(block.e), gemm(block.gemm), tile(block.tiling.tile),
        team(team), shared(shared), f32(e.getF32Type()),
        isScaled(gemm.parameter && gemm.k > 0 && !gemm.scalesVary() &&
                 gemm.parameter->encoding.format.isScaled()),
        run(ShapedType::isStatic(gemm.n) && gemm.n % 4 == 0 ? 4 : 1),
        feature(team.thread % (tile.features / run) * run) {}

  void emit(ArrayRef<Value> sums) {
    team.synchronize(e);
    shareSums(sums);
    if (isScaled)
      shareScales();
    team.synchronize(e);
    Int isWhole = block.splits.equals(1);
    Value finishes = e.whenOr(!isWhole, isWhole, [&] { return joinSplits(); });
    e.when(e.wrap(finishes), [&] { writeResult(); });
  }

private:
  /// The row after the last holds the scales, and then the ticket.
  Value locate(Int row, Int column) const {
    return e.advance(shared, (row * block.tiling.getSumPitch() + column) * 4);
  }

  void shareSums(ArrayRef<Value> sums) const {
    Fragments fragments(block, team);
    for (int64_t fragment : llvm::seq(block.tiling.countFragments())) {
      Value starts[] = {
          locate(fragments.getFirstRow(), fragments.getFeature(fragment, 0)),
          locate(fragments.getFirstRow(), fragments.getFeature(fragment, 1))};
      for (int64_t row = 0; row < tile.rows; row += 8)
        for (int odd : {0, 1}) {
          int64_t skip = (row + odd) * block.tiling.getSumPitch() * 4;
          Value halves[] = {sums[fragments.findSum(fragment, row, 0, odd)],
                            sums[fragments.findSum(fragment, row, 1, odd)]};
          if (fragments.areHalvesAdjacent())
            e.store(halves, e.advance(starts[0], skip));
          else
            for (auto [sum, start] : llvm::zip(halves, starts))
              e.store(sum, e.advance(start, skip));
        }
    }
  }

  /// Each is read once, from a shard that the block has waited for.
  void shareScales() const {
    Int own = block.firstFeature + team.thread;
    e.when((team.thread < tile.features) & (own < block.n), [&] {
      Value bits = block.loadScale(own, block.firstStep * block.tiling.depth);
      e.store(widenScale(e, bits, gemm.parameter->encoding.format),
              locate(e.i32(tile.rows), team.thread));
    });
  }

  void ifFeatureExists(function_ref<void()> body) const {
    e.when(block.firstFeature + feature < block.n, body);
  }

  /// This thread has `run` features in each of these rows of the tile.
  void forEachRow(function_ref<void(Int)> body) const {
    int64_t threadsPerRow = tile.features / run;
    e.loop(team.thread / threadsPerRow,
           (block.m - block.firstRow).min(tile.rows), team.size / threadsPerRow,
           body);
  }

  Value locatePartial(Int split, Int row) const {
    Int part = (block.tile * block.splits + split).toI64();
    return e.advance(block.partialSums,
                     ((part * tile.rows + row) * tile.features + feature) * 4);
  }

  /// Gives true in the last of a tile's blocks to get here, which then has the
  /// sum of all parts, in the order of k. No block waits for another.
  Int joinSplits() const {
    ifFeatureExists([&] {
      forEachRow([&](Int row) {
        e.store(e.load(f32, run, locate(row, feature)),
                locatePartial(block.split, row));
      });
    });
    Int isLast = takeTicket().equals(block.splits - 1);
    e.when(isLast, [&] {
      ifFeatureExists([&] { forEachRow([&](Int row) { addPartials(row); }); });
    });
    return isLast;
  }

  /// How many blocks came before. Their partial sums are visible afterwards.
  Int takeTicket() const {
    Value slot = locate(e.i32(tile.rows), e.i32(tile.features));
    auto fence = [&] {
      LLVM::FenceOp::create(e, LLVM::AtomicOrdering::acq_rel, "device");
    };
    team.synchronize(e);
    e.when(team.thread.equals(0), [&] {
      Value counter = e.advance(
          e.getStatusField(offsetof(gpuabi::Status, tickets)), block.tile * 4);
      fence();
      // It wraps to zero, ready for the next launch.
      Value ticket = LLVM::AtomicRMWOp::create(
          e, LLVM::AtomicBinOp::uinc_wrap, counter, block.splits - 1,
          LLVM::AtomicOrdering::monotonic, "device");
      fence();
      e.store(ticket, slot);
    });
    team.synchronize(e);
    return e.wrap(e.load(e.getI32Type(), slot));
  }

  void addPartials(Int row) const {
    auto add = [&](Int split, Values sums) {
      Values terms = e.load(f32, run, locatePartial(split, row));
      for (auto [sum, term] : llvm::zip(sums, terms))
        sum = arith::AddFOp::create(e, sum, term);
      return sums;
    };
    e.store(e.loop(e.i32(0), block.splits, 1, Values(run, e.f32(0)), add,
                   /*unroll=*/4),
            locate(row, feature));
  }

  Value locateElement(Value base, Type type, Int index) const {
    return e.advance(base, index * (type.getIntOrFloatBitWidth() / 8));
  }

  Values loadRun(Value base, Type type, Int index) const {
    return e.load(type, run, locateElement(base, type, index));
  }

  Values activate(ArrayRef<Value> products, Int index) const {
    linalg::GenericOp op = gemm.activation;
    Block &body = *op.getBody();
    SmallVector<Values> arguments;
    const Value *base = block.operands.begin();
    for (BlockArgument argument : op.getRegionInputArgs())
      arguments.push_back(argument.getArgNumber() == gemm.productOperand
                              ? Values(products)
                              : loadRun(*base++, argument.getType(), index));
    IRMapping values;
    for (auto constant : op->getBlock()->getOps<arith::ConstantOp>())
      e.clone(*constant, values);
    Values results;
    for (int64_t i : llvm::seq(run)) {
      for (auto [argument, given] : llvm::zip(body.getArguments(), arguments))
        values.map(argument, given[i]);
      for (Operation &step : body.without_terminator())
        e.clone(step, values);
      results.push_back(values.lookup(body.getTerminator()->getOperand(0)));
    }
    return results;
  }

  void writeResult() const {
    ifFeatureExists([&] {
      Int column = (block.firstFeature + feature).toI64();
      Values scales, biases;
      if (isScaled)
        scales = e.load(f32, run, locate(e.i32(tile.rows), feature));
      if (block.bias)
        biases = loadRun(block.bias, gemm.biasType, column);
      Type output = getFloatType(e.getContext(), gemm.output);
      auto writeRow = [&](Int row) {
        Values values = e.load(f32, run, locate(row, feature));
        for (auto [value, scale] : llvm::zip(values, scales))
          value = arith::MulFOp::create(e, value, scale);
        for (auto [value, bias] : llvm::zip(values, biases))
          value = arith::AddFOp::create(e, value, e.round(bias, f32));
        for (Value &value : values)
          value = e.round(e.round(value, output), gemm.resultType);
        Int index = block.getResultRow(block.firstRow + row) * block.n + column;
        if (gemm.activation)
          values = activate(values, index);
        e.store(values,
                locateElement(block.result, values[0].getType(), index));
      };
      forEachRow(writeRow);
    });
  }

  const GemmBlock &block;
  Kernel &e;
  const Gemm &gemm;
  const Tile &tile;
  const Team &team;
  Value shared;
  Type f32;
  bool isScaled;
  /// How many adjacent features a thread has, and the first of them.
  int64_t run;
  Int feature;
};

} // namespace

void emitEpilogue(const GemmBlock &block, const Team &team, Value shared,
                  ArrayRef<Value> sums) {
  Epilogue(block, team, shared).emit(sums);
}

} // namespace diecast::emit
