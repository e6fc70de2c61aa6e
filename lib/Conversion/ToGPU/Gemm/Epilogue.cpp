// Takes a block's sums to the result: splits, scale, bias and epilogue.

#include "ToGPU/Emit/Collectives.h"
#include "ToGPU/Emit/Widen.h"
#include "ToGPU/Gemm/Block.h"
#include "ToGPU/Gemm/Fragments.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace diecast::emit {

/// Wide accesses need every row of every result to begin at a multiple of 4.
static int64_t chooseRun(const Gemm &gemm) {
  auto isAligned = [](const Gemm::Product &product) {
    return ShapedType::isStatic(product.n) && product.n % 4 == 0;
  };
  return llvm::all_of(gemm.products, isAligned) ? 4 : 1;
}

namespace {

/// The sums go through shared memory. That transposes them for coalesced
/// stores, and lets one short loop serve any number of accumulators. A
/// thread then has the same features of each part of the tile.
class ResultWriter {
public:
  ResultWriter(const GemmBlock &block, const ThreadGroup &threads, Value shared)
      : block(block), e(block.e), gemm(block.gemm), tile(block.tiling.tile),
        threads(threads), shared(shared), f32(e.getF32Type()),
        isScaled(gemm.hasParameters() && gemm.k > 0 && !gemm.scalesVary() &&
                 gemm.getEncoding().format.isScaled()),
        parts(block.tiling.parts), features(block.tiling.countPartFeatures()),
        run(chooseRun(gemm)), feature(threads.thread % (features / run) * run) {
  }

  void emit(ArrayRef<Value> sums) {
    threads.synchronize(e);
    shareSums(sums);
    if (isScaled)
      shareScales();
    threads.synchronize(e);
    Int isWhole = block.splits.equals(1);
    Value finishes = e.whenOr(!isWhole, isWhole, [&] { return joinSplits(); });
    e.when(e.wrap(finishes), [&] { writeResult(); });
  }

private:
  /// The row after the last holds the scales, and then the ticket.
  Value locate(Int row, Int column) const {
    return e.advance(shared, (row * block.tiling.getSumPitch() + column) * 4);
  }

  /// This thread's features of a part, in a row.
  Value locateOwn(Int row, int64_t part) const {
    return locate(row, feature + part * features);
  }

  void shareSums(ArrayRef<Value> sums) const {
    Fragments fragments(block, threads);
    for (int64_t fragment : llvm::seq(block.tiling.countFragments())) {
      auto findStart = [&](int half) {
        return locate(fragments.getFirstRow(),
                      fragments.getFeature(fragment, half) +
                          fragments.getPart() * features);
      };
      Value starts[] = {findStart(0), findStart(1)};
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

  /// Each scale is read once, from a shard that the block has waited for.
  void shareScales() const {
    Int own = block.firstFeature + threads.thread % features;
    e.when((threads.thread < tile.features) & (own < block.n), [&] {
      Int part = parts == 1 ? e.i32(0) : threads.thread / features;
      Value bits = block.getWeight(part).loadScale(own, block.firstKTile *
                                                            block.tiling.depth);
      e.store(widenScale(e, bits, gemm.getEncoding().format),
              locate(e.i32(tile.rows), threads.thread));
    });
  }

  void ifFeatureExists(function_ref<void()> body) const {
    e.when(block.firstFeature + feature < block.n, body);
  }

  /// This thread has `run` features in each of these rows of the tile.
  void forEachRow(function_ref<void(Int)> body) const {
    int64_t threadsPerRow = features / run;
    e.loop(threads.thread / threadsPerRow,
           (block.m - block.firstRow).min(tile.rows),
           threads.size / threadsPerRow, body);
  }

  Value locatePartial(Int split, Int row, int64_t part) const {
    Int slot = (block.tile * block.splits + split).toI64();
    Int index = (slot * tile.rows + row) * tile.features + feature;
    return e.advance(block.partialSums, (index + part * features) * 4);
  }

  /// Gives true in the last of a tile's blocks to get here, which then has the
  /// sum of all splits, in the order of k. No block waits for another.
  Int joinSplits() const {
    ifFeatureExists([&] {
      forEachRow([&](Int row) {
        for (int64_t part : llvm::seq(parts))
          e.store(e.load(f32, run, locateOwn(row, part)),
                  locatePartial(block.split, row, part));
      });
    });
    Int isLast = arrivesLast(e, threads, block.tile, block.splits,
                             locate(e.i32(tile.rows), e.i32(tile.features)));
    e.when(isLast, [&] {
      ifFeatureExists([&] { forEachRow([&](Int row) { addPartials(row); }); });
    });
    return isLast;
  }

  void addPartials(Int row) const {
    auto add = [&](Int split, Values sums) {
      Values terms;
      for (int64_t part : llvm::seq(parts))
        terms.append(e.load(f32, run, locatePartial(split, row, part)));
      for (auto [sum, term] : llvm::zip(sums, terms))
        sum = arith::AddFOp::create(e, sum, term);
      return sums;
    };
    Values sums = e.loop(e.i32(0), block.splits, 1,
                         Values(parts * run, e.f32(0)), add, /*unroll=*/4);
    for (int64_t part : llvm::seq(parts))
      e.store(ArrayRef(sums).slice(part * run, run), locateOwn(row, part));
  }

  Value locateElement(Value base, Type type, Int index) const {
    return e.advance(base, index * (type.getIntOrFloatBitWidth() / 8));
  }

  Values loadRun(Value base, Type type, Int index) const {
    return e.load(type, run, locateElement(base, type, index));
  }

  /// As fp32; none if no product that the part can be has a bias.
  Values loadBiases(int64_t part, Int column) const {
    Int product = block.getProduct(e.i32(part)).getIndex();
    Values biases;
    for (auto [index, base] : llvm::enumerate(block.biases)) {
      Int isOwn = product.equals(int64_t(index));
      if (!base || isOwn.getConstant() == 0)
        continue;
      // Adding -0 changes nothing, where +0 would change the sign of a zero.
      biases.resize(run, e.f32(-0.0F));
      biases = e.unpack(e.whenOr(isOwn, e.pack(biases), [&] {
        Values values = loadRun(base, gemm.products[index].biasType, column);
        for (Value &value : values)
          value = e.round(value, f32);
        return e.pack(values);
      }));
    }
    return biases;
  }

  /// What a product's own result would hold.
  Values finishSums(Value sums, ValueRange scales, ValueRange biases) const {
    Values values = e.load(f32, run, sums);
    for (auto [value, scale] : llvm::zip(values, scales))
      value = arith::MulFOp::create(e, value, scale);
    for (auto [value, bias] : llvm::zip(values, biases))
      value = arith::AddFOp::create(e, value, bias);
    Type output = getFloatType(e.getContext(), gemm.output);
    for (Value &value : values)
      value = e.round(e.round(value, output), gemm.resultType);
    return values;
  }

  /// `runs` has the values of each product.
  Values applyEpilogue(SmallVector<Values> runs, Int index) const {
    for (auto [base, operand] :
         llvm::zip(block.operands, gemm.epilogue->operands))
      runs.push_back(loadRun(base, getElementTypeOrSelf(operand), index));
    Values results;
    for (int64_t i : llvm::seq(run))
      results.push_back(gemm.epilogue->build(
          e, llvm::map_to_vector(runs, [&](Values &it) { return it[i]; })));
    return results;
  }

  void writeResult() const {
    ifFeatureExists([&] {
      Int column = (block.firstFeature + feature).toI64();
      SmallVector<Values> scales(parts), biases(parts);
      for (int64_t part : llvm::seq(parts)) {
        if (isScaled)
          scales[part] = e.load(f32, run, locateOwn(e.i32(tile.rows), part));
        biases[part] = loadBiases(part, column);
      }
      Value result = block.getProduct(e.i32(0)).pick(
          block.results, [](Value it) { return it; });
      forEachRow([&](Int row) {
        SmallVector<Values> runs;
        for (int64_t part : llvm::seq(parts))
          runs.push_back(
              finishSums(locateOwn(row, part), scales[part], biases[part]));
        Int index = block.getResultRow(block.firstRow + row) * block.n + column;
        Values values = gemm.epilogue ? applyEpilogue(runs, index) : runs[0];
        e.store(values, locateElement(result, values[0].getType(), index));
      });
    });
  }

  const GemmBlock &block;
  Kernel &e;
  const Gemm &gemm;
  const GemmTile &tile;
  const ThreadGroup &threads;
  Value shared;
  Type f32;
  bool isScaled;
  int64_t parts;
  /// The tile's features in each part.
  int64_t features;
  /// How many adjacent features a thread has, and the first of them.
  int64_t run;
  Int feature;
};

} // namespace

void emitEpilogue(const GemmBlock &block, const ThreadGroup &threads,
                  Value shared, ArrayRef<Value> sums) {
  ResultWriter(block, threads, shared).emit(sums);
}

} // namespace diecast::emit
