// Spreads one loop nest over the threads of a grid.

#include "Conversion/ToGPU/DispatchSteps.h"

#include "Conversion/ToGPU/DispatchReduction.h"
#include "Conversion/ToGPU/DispatchSpace.h"
#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace diecast;
using namespace diecast::dispatch;

using Values = SmallVector<Value>;
using Predicate = arith::CmpIPredicate;

/// Several times what the largest GPUs hold at once.
constexpr int64_t mostBlocks = 4096;
/// From this many runs, a block shares an output; below, a warp does.
constexpr int64_t runsForBlock = 2 * nestThreads;
/// So many outputs keep a GPU busy with one thread each.
constexpr int64_t manyOutputs = 2048;
/// Stands in for a dynamic extent in choices that are made when compiling.
constexpr int64_t typicalExtent = 64;

static bool indexesResult(linalg::LinalgOp op, unsigned result, unsigned loop) {
  return op.getMatchingIndexingMap(op.getDpsInitOperand(result))
      .isFunctionOfDim(loop);
}

/// An output stays in a register until it is complete, so nothing may read it.
static bool isOnlyWritten(Value destination) {
  return isa<BlockArgument>(destination) &&
         llvm::all_of(destination.getUses(), [](OpOperand &use) {
           auto writer = dyn_cast<linalg::LinalgOp>(use.getOwner());
           return writer ? writer.isDpsInit(&use)
                         : isa<memref::DimOp>(use.getOwner());
         });
}

static bool hasKnownShape(Value operand) {
  auto type = dyn_cast<MemRefType>(operand.getType());
  return !type || type.hasStaticShape() || isa<BlockArgument>(operand);
}

bool dispatch::canSpread(linalg::LinalgOp root) {
  for (unsigned result : llvm::seq(root.getNumDpsInits()))
    for (unsigned loop : llvm::seq(root.getNumLoops()))
      if (indexesResult(root, result, loop) != indexesResult(root, 0, loop))
        return false;
  return root.getNumDpsInits() > 0 &&
         llvm::all_of(root.getDpsInits(), isOnlyWritten) &&
         llvm::all_of(root->getOperands(), hasKnownShape);
}

/// Four fp32 values are the widest access. A long body gains nothing from it,
/// and would be slow to compile in several copies.
static int64_t chooseRunLength(linalg::LinalgOp op) {
  constexpr int64_t longestBody = 64;
  int64_t length = 0;
  op.getBlock()->walk([&](Operation *step) {
    bool isLong = isa<math::SinOp, math::CosOp, math::TanOp, math::PowFOp,
                      cf::AssertOp, LoopLikeOpInterface>(step);
    length += isLong ? longestBody : 1;
  });
  return length <= longestBody ? 4 : 1;
}

namespace {

class Spreader : ImplicitLocOpBuilder {
public:
  Spreader(Kernel &kernel, ArrayRef<linalg::LinalgOp> nest)
      : ImplicitLocOpBuilder(nest.back()->getLoc(), nest.back()),
        kernel(kernel), root(nest.back()), starts(nest.drop_back()) {
    for (Range range : root.createLoopRanges(*this, getLoc()))
      extents.push_back(
          getValueOrCreateConstantIndexOp(*this, getLoc(), range.size));
    // In the order of the first result, whose writes then coalesce.
    AffineMap map = root.getMatchingIndexingMap(root.getDpsInitOperand(0));
    for (unsigned axis : llvm::seq(map.getNumResults()))
      outer.push_back(map.getDimPosition(axis));
    for (unsigned loop : llvm::seq(root.getNumLoops()))
      if (!llvm::is_contained(outer, loop))
        inner.push_back(loop);
  }

  FailureOr<Value> run() {
    std::optional<Reduction> reduction = Reduction::match(root);
    Value blocks = reduction && isWorthSharing() ? shareOutputs(*reduction)
                                                 : takeOutputs();
    if (hasFailed)
      return failure();
    return createOrFold<arith::MinSIOp>(blocks, constant(mostBlocks));
  }

private:
  Value constant(int64_t value) {
    return arith::ConstantIndexOp::create(*this, value);
  }

  template <typename Op> Value readRegister() {
    return arith::IndexCastUIOp::create(*this, getIndexType(),
                                        Op::create(*this, getI32Type()));
  }

  double estimate(ArrayRef<unsigned> loops) const {
    double count = 1;
    for (unsigned loop : loops)
      count *= getConstantIntValue(extents[loop]).value_or(typicalExtent);
    return count;
  }

  /// Whether neighbouring outputs read neighbouring elements as they reduce.
  bool isStrided() {
    return !outer.empty() &&
           llvm::any_of(root.getIndexingMapsArray(), [&](AffineMap map) {
             return map.getNumResults() > 0 &&
                    map.getResults().back().isFunctionOfDim(outer.back()) &&
                    llvm::any_of(inner, [&](unsigned loop) {
                      return map.isFunctionOfDim(loop);
                    });
           });
  }

  bool isWorthSharing() {
    return estimate(inner) >= warpSize &&
           !(isStrided() && estimate(outer) >= manyOutputs);
  }

  Values getIndices(OpOperand *operand, const Point &point) {
    return llvm::map_to_vector(
        root.getMatchingIndexingMap(operand).getResults(), [&](AffineExpr e) {
          return affine::expandAffineExpr(*this, getLoc(), e, point, {});
        });
  }

  Value read(Value operand, ValueRange indices) {
    if (!isa<MemRefType>(operand.getType()))
      return operand;
    return memref::LoadOp::create(*this, operand, indices);
  }

  Values cloneBody(linalg::LinalgOp op, ValueRange arguments,
                   const Point &point) {
    IRMapping values;
    values.map(op.getBlock()->getArguments(), arguments);
    for (Operation &step : op.getBlock()->without_terminator()) {
      if (auto index = dyn_cast<linalg::IndexOp>(step)) {
        values.map(index.getResult(), point[index.getDim()]);
        continue;
      }
      clone(step, values)->walk([&](linalg::IndexOp index) {
        index.replaceAllUsesWith(point[index.getDim()]);
        index.erase();
      });
    }
    return llvm::map_to_vector(
        op.getBlock()->back().getOperands(),
        [&](Value value) { return values.lookupOrDefault(value); });
  }

  /// The outputs' values before the first iteration. Without a fill or a copy,
  /// the op ignores them, or adds in place.
  Values begin(const Point &point) {
    Values sums;
    for (OpOperand &init : root.getDpsInitsMutable()) {
      Value sum = arith::ConstantOp::create(
          *this, getZeroAttr(getElementTypeOrSelf(init.get())));
      if (starts.empty() && root.payloadUsesValueFromOperand(&init))
        sum = read(init.get(), getIndices(&init, point));
      for (linalg::LinalgOp start : starts)
        if (start.getDpsInits()[0] == init.get())
          sum = cloneBody(
              start,
              {read(start.getDpsInputs()[0], getIndices(&init, point)), sum},
              point)[0];
      sums.push_back(sum);
    }
    return sums;
  }

  Values iterate(const Point &point, const Values &sums) {
    Values arguments;
    for (OpOperand *input : root.getDpsInputOperands())
      arguments.push_back(read(input->get(), getIndices(input, point)));
    llvm::append_range(arguments, sums);
    auto body = [&] { return cloneBody(root, arguments, point); };
    if (!hasAssertion(root))
      return body();
    FailureOr<Values> next = emitGuarded(*this, kernel, sums, body);
    hasFailed |= failed(next);
    return next.value_or(sums);
  }

  void write(const Point &point, ValueRange sums) {
    for (auto [init, sum] : llvm::zip(root.getDpsInitsMutable(), sums))
      memref::StoreOp::create(*this, sum, init.get(), getIndices(&init, point));
  }

  scf::ForOp emitLoop(Value lower, Value upper, Value step, ValueRange sums,
                      function_ref<Values(Value, Values)> body) {
    auto loop =
        scf::ForOp::create(*this, lower, upper, step, sums,
                           [](OpBuilder &, Location, Value, ValueRange) {});
    InsertionGuard guard(*this);
    setInsertionPointToStart(loop.getBody());
    scf::YieldOp::create(*this, body(loop.getInductionVar(),
                                     ValueRange(loop.getRegionIterArgs())));
    return loop;
  }

  /// Each block takes `share` of `count` things at a time, and this thread the
  /// one at `offset` among those. Returns the blocks that need one turn each.
  Value emitGridLoop(Value count, Value share, Value offset,
                     function_ref<void(Value)> body) {
    Value first = arith::AddIOp::create(
        *this, offset,
        arith::MulIOp::create(*this, readRegister<NVVM::BlockIdXOp>(), share));
    Value step =
        arith::MulIOp::create(*this, readRegister<NVVM::GridDimXOp>(), share);
    emitLoop(first, count, step, {}, [&](Value position, const Values &) {
      body(position);
      return Values();
    });
    return createOrFold<arith::CeilDivSIOp>(count, share);
  }

  Values reduceInOrder(ArrayRef<unsigned> loops, Point point,
                       const Values &sums) {
    if (loops.empty())
      return iterate(point, sums);
    return emitLoop(constant(0), extents[loops[0]], constant(1), sums,
                    [&](Value index, const Values &carried) {
                      point[loops[0]] = index;
                      return reduceInOrder(loops.drop_front(), point, carried);
                    })
        .getResults();
  }

  /// Each output is one thread's.
  Value takeOutputs() {
    Space outputs(*this, root, outer, extents,
                  inner.empty() ? chooseRunLength(root) : 1);
    return emitGridLoop(outputs.getNumRuns(), constant(nestThreads),
                        readRegister<NVVM::ThreadIdXOp>(), [&](Value run) {
                          SmallVector<Point> points =
                              outputs.locate(*this, run, Point(extents.size()));
                          // LLVM widens only writes that no branch lies
                          // between.
                          SmallVector<Values> sums;
                          for (const Point &point : points)
                            sums.push_back(
                                reduceInOrder(inner, point, begin(point)));
                          for (auto [point, sum] : llvm::zip(points, sums))
                            write(point, sum);
                        });
  }

  /// Each output is a warp's or a block's. All of those threads have the same
  /// outputs, so they leave the loop together.
  Value shareOutputs(const Reduction &reduction) {
    Space outputs(*this, root, outer, extents, 1);
    Space terms(*this, root, inner, extents,
                estimate(inner) >= 4 * warpSize ? chooseRunLength(root) : 1);
    Value isLong = createOrFold<arith::CmpIOp>(
        Predicate::sge, terms.getNumRuns(), constant(runsForBlock));
    auto choose = [&](Value forBlock, Value forWarp) {
      return createOrFold<arith::SelectOp>(isLong, forBlock, forWarp);
    };
    Value thread = readRegister<NVVM::ThreadIdXOp>();
    Value warp = arith::DivUIOp::create(*this, thread, constant(warpSize));
    Value lane = choose(
        thread, arith::RemUIOp::create(*this, thread, constant(warpSize)));
    Value lanes = choose(constant(nestThreads), constant(warpSize));

    auto reduce = [&](Value output) {
      Point point = outputs.locate(*this, output, Point(extents.size()))[0];
      scf::ForOp loop = emitLoop(
          lane, terms.getNumRuns(), lanes, reduction.createIdentities(*this),
          [&](Value run, Values sums) {
            for (const Point &term : terms.locate(*this, run, point))
              sums = iterate(term, sums);
            return sums;
          });
      Values totals = reduction.combineWarp(*this, loop.getResults());
      if (!matchPattern(isLong, m_Zero()))
        totals = scf::IfOp::create(
                     *this, isLong,
                     [&](OpBuilder &, Location) {
                       scf::YieldOp::create(
                           *this, reduction.combineBlock(*this, kernel.function,
                                                         thread, totals));
                     },
                     [&](OpBuilder &, Location) {
                       scf::YieldOp::create(*this, totals);
                     })
                     .getResults();
      Value isFirst =
          arith::CmpIOp::create(*this, Predicate::eq, lane, constant(0));
      scf::IfOp::create(*this, isFirst, [&](OpBuilder &, Location) {
        write(point, reduction.combine(*this, begin(point), totals));
        scf::YieldOp::create(*this);
      });
    };
    return emitGridLoop(outputs.getNumRuns(),
                        choose(constant(1), constant(nestThreads / warpSize)),
                        choose(constant(0), warp), reduce);
  }

  Kernel &kernel;
  linalg::LinalgOp root;
  ArrayRef<linalg::LinalgOp> starts;
  Values extents;
  /// The loops that index the results, and the others.
  SmallVector<unsigned> outer, inner;
  bool hasFailed = false;
};

} // namespace

FailureOr<Value> dispatch::spreadNest(Kernel &kernel,
                                      ArrayRef<linalg::LinalgOp> nest) {
  FailureOr<Value> blocks = Spreader(kernel, nest).run();
  for (linalg::LinalgOp op : nest)
    op->erase();
  return blocks;
}
