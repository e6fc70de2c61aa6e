// Spreads a kernel's loop nests over the threads of a grid.

#include "ToGPU/Dispatch/Dispatch.h"

#include "ToGPU/Dispatch/Iterations.h"

using namespace mlir;
using namespace diecast;
using namespace diecast::dispatch;

/// So many outputs keep a GPU busy with one thread each.
constexpr int64_t manyOutputs = 2048;

static bool indexesResult(linalg::LinalgOp op, unsigned result, unsigned loop) {
  return op.getMatchingIndexingMap(op.getDpsInitOperand(result))
      .isFunctionOfDim(loop);
}

/// An output stays in a register until it is complete, so only a later nest may
/// read it.
static bool isOnlyWritten(linalg::LinalgOp root, Value destination) {
  return isa<BlockArgument>(destination) &&
         llvm::all_of(destination.getUses(), [&](OpOperand &use) {
           auto op = dyn_cast<linalg::LinalgOp>(use.getOwner());
           if (!op)
             return isa<memref::DimOp>(use.getOwner());
           return op.isDpsInit(&use) || (op->getBlock() == root->getBlock() &&
                                         root->isBeforeInBlock(op));
         });
}

static bool hasKnownShape(Value operand) {
  auto type = dyn_cast<MemRefType>(operand.getType());
  return !type || type.hasStaticShape() || isa<BlockArgument>(operand);
}

bool dispatch::hasSeparateOutputs(linalg::LinalgOp op) {
  for (auto [result, init] : llvm::enumerate(op.getDpsInitsMutable())) {
    if (!op.getMatchingIndexingMap(&init).isProjectedPermutation())
      return false;
    for (unsigned loop : llvm::seq(op.getNumLoops()))
      if (indexesResult(op, result, loop) != indexesResult(op, 0, loop))
        return false;
  }
  return op.getNumDpsInits() > 0;
}

bool dispatch::canSpread(const Nests &nests) {
  return llvm::all_of(nests.all, [&](const Nest &nest) {
    linalg::LinalgOp root = nest.root;
    for (OpOperand &init : root.getDpsInitsMutable()) {
      // All lanes would read such an output while the first one writes it.
      bool addsInPlace =
          nest.starts.empty() && root.payloadUsesValueFromOperand(&init);
      if (!isOnlyWritten(root, init.get()) || (nests.rowLoops && addsInPlace))
        return false;
    }
    return hasSeparateOutputs(root) &&
           llvm::all_of(root->getOperands(), hasKnownShape);
  });
}

/// Whether neighbouring outputs read neighbouring elements as they reduce.
static bool isStrided(Iterations &nest) {
  return !nest.outer.empty() &&
         llvm::any_of(nest.root.getIndexingMapsArray(), [&](AffineMap map) {
           return map.getNumResults() > 0 &&
                  map.getResults().back().isFunctionOfDim(nest.outer.back()) &&
                  llvm::any_of(nest.inner, [&](unsigned loop) {
                    return map.isFunctionOfDim(loop);
                  });
         });
}

static bool isWorthSharing(const Kernel &kernel, Iterations &nest) {
  int64_t enough = kernel.isInLockstep ? nestThreads : manyOutputs;
  return nest.reduction &&
         nest.estimate(nest.inner) >= nest.target.chip.warpSize &&
         !(isStrided(nest) && nest.estimate(nest.outer) >= enough);
}

/// Each output is one thread's, or if it has many terms, a warp's or a block's.
static Value spreadAlone(ImplicitLocOpBuilder &b, const Kernel &kernel,
                         Iterations &nest) {
  Space outputs = nest.listOutputs(nest.outer);
  auto locate = [&](Value run) {
    return outputs.locate(b, run, Point(nest.extents.size()));
  };
  if (!isWorthSharing(kernel, nest))
    return forEachByThread(b, nest.target, outputs.getNumRuns(),
                           [&](Value run) { nest.computeAlone(locate(run)); });
  Space terms = nest.listTerms();
  Lanes lanes(b, nest.target, terms.getNumRuns());
  return lanes.forEachRow(outputs.getNumRuns(), [&](Value output) {
    nest.writeTogether(lanes, terms, locate(output)[0]);
  });
}

static bool isReadLater(linalg::LinalgOp root) {
  return llvm::any_of(root.getDpsInits(), [](Value destination) {
    return llvm::any_of(destination.getUses(), [](OpOperand &use) {
      auto reader = dyn_cast<linalg::LinalgOp>(use.getOwner());
      return reader && reader.isDpsInput(&use);
    });
  });
}

/// A warp or a block takes a row through all the nests. An output that a row
/// has one of, such as its sum, goes from nest to nest in `held`.
static Value spreadRows(ImplicitLocOpBuilder &b,
                        MutableArrayRef<Iterations> nests, unsigned rowLoops,
                        DenseMap<Value, Value> &held) {
  SmallVector<Space> shares;
  Value runs = arith::ConstantIndexOp::create(b, 1);
  for (Iterations &nest : nests) {
    ArrayRef<unsigned> columns = ArrayRef(nest.outer).drop_front(rowLoops);
    shares.push_back(columns.empty() ? nest.listTerms()
                                     : nest.listOutputs(columns));
    runs = b.createOrFold<arith::MaxSIOp>(shares.back().getNumRuns(), runs);
  }
  Space rows(b, nullptr, ArrayRef(nests[0].outer).take_front(rowLoops),
             nests[0].extents, 1);
  Lanes lanes(b, nests[0].target, runs);
  return lanes.forEachRow(rows.getNumRuns(), [&](Value number) {
    Point row = rows.locate(b, number, Point(rowLoops))[0];
    for (auto [nest, share] : llvm::zip(nests, shares)) {
      Point point = row;
      point.resize(nest.extents.size());
      if (nest.outer.size() == rowLoops) {
        Values outputs = nest.computeTogether(lanes, share, point);
        for (auto [buffer, output] :
             llvm::zip(nest.root.getDpsInits(), outputs))
          held[buffer] = output;
        continue;
      }
      lanes.forEachRun(share.getNumRuns(), {}, [&](Value run, const Values &) {
        nest.computeAlone(share.locate(b, run, point));
        return Values();
      });
      if (isReadLater(nest.root))
        lanes.synchronize();
    }
  });
}

Value dispatch::spreadNests(Kernel &kernel, const Nests &nests) {
  linalg::LinalgOp last = nests.all.back().root;
  ImplicitLocOpBuilder b(last.getLoc(), last);
  DenseMap<Value, Value> held;
  std::vector<Iterations> all;
  all.reserve(nests.all.size());
  for (const Nest &nest : nests.all)
    all.emplace_back(b, kernel, nest, held);

  Value blocks;
  if (nests.rowLoops)
    blocks = spreadRows(b, all, nests.rowLoops, held);
  else
    for (Iterations &nest : all) {
      Value own = spreadAlone(b, kernel, nest);
      blocks = blocks ? b.createOrFold<arith::MaxSIOp>(blocks, own) : own;
    }
  for (Nest nest : nests.all) {
    nest.root.erase();
    for (linalg::LinalgOp start : nest.starts)
      start.erase();
  }
  return blocks;
}
