// Lowers a kernel to loops whose tiles threads can share.

#include "ToCPU/KernelSteps.h"

#include "Kernels.h"
#include "diecast/Dialect/Analysis/Nests.h"
#include "diecast/Dialect/Analysis/Program.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace diecast;

/// The tile of an innermost loop that is parallel; other parallel loops have
/// tiles of 1. Tiles depend on the shape alone, and never on the number of
/// threads, so neither do the bits of a sum.
constexpr int64_t innermostTile = 4096;

namespace {

/// The iterations of one loop in a tile. Null bounds leave the loop whole.
struct Bounds {
  Value lower;
  Value upper;
};

} // namespace

/// Lets LLVM keep several partial sums, which it needs to vectorise a sum.
static void allowReordering(linalg::LinalgOp op) {
  for (BlockArgument accumulator : op.getRegionOutputArgs())
    for (Operation *user : accumulator.getUsers())
      if (auto add = dyn_cast<arith::AddFOp>(user))
        add.setFastmath(arith::FastMathFlags::reassoc);
}

static void lowerTile(linalg::LinalgOp op, ArrayRef<Bounds> tile) {
  allowReordering(op);
  for (auto [loop, bounds] : llvm::zip(lowerToLoops(op), tile))
    if (bounds.lower) {
      cast<scf::ForOp>(loop).setLowerBound(bounds.lower);
      cast<scf::ForOp>(loop).setUpperBound(bounds.upper);
    }
}

/// Opens the loop over this part's share of `count` tiles.
static Value openTileLoop(ImplicitLocOpBuilder &b, func::FuncOp kernel,
                          Value count) {
  ValueRange share = kernel.getArguments().take_back(2);
  Value one = arith::ConstantIndexOp::create(b, 1);
  auto getStart = [&](Value part) {
    return arith::DivUIOp::create(b, arith::MulIOp::create(b, count, part),
                                  share[1]);
  };
  Value begin = getStart(share[0]);
  Value end = getStart(arith::AddIOp::create(b, share[0], one));
  auto loop = scf::ForOp::create(b, begin, end, one);
  // Every tile must run the same instructions, wherever a part begins.
  BoolAttr yes = b.getBoolAttr(true);
  MLIRContext *context = b.getContext();
  loop->setAttr(
      "loop_annotation",
      LLVM::LoopAnnotationAttr::get(
          context, {},
          LLVM::LoopVectorizeAttr::get(context, yes, {}, {}, {}, {}, {}, {}),
          {}, LLVM::LoopUnrollAttr::get(context, yes, {}, {}, {}, {}, {}, {}),
          {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}));
  b.setInsertionPointToStart(loop.getBody());
  return loop.getInductionVar();
}

/// Opens the loop over the tiles of `root`, and returns the current one. With
/// `rowLoops`, a tile is one iteration of that many loops.
static SmallVector<Bounds> openTile(ImplicitLocOpBuilder &b,
                                    func::FuncOp kernel, linalg::LinalgOp root,
                                    unsigned rowLoops) {
  struct Split {
    unsigned loop;
    Value size, step, count;
  };
  SmallVector<Split> splits;
  Value count = arith::ConstantIndexOp::create(b, 1);
  for (auto [loop, range] :
       llvm::enumerate(root.createLoopRanges(b, b.getLoc()))) {
    if (rowLoops && loop >= rowLoops)
      break;
    int64_t step =
        !rowLoops && loop + 1 == root.getNumLoops() ? innermostTile : 1;
    bool isIndependent =
        llvm::all_of(root.getDpsInitsMutable(), [&](OpOperand &init) {
          return root.getMatchingIndexingMap(&init).isFunctionOfDim(loop);
        });
    if (!isIndependent ||
        getConstantIntValue(range.size).value_or(step + 1) <= step)
      continue;
    Value size = getValueOrCreateConstantIndexOp(b, b.getLoc(), range.size);
    Value stepValue = arith::ConstantIndexOp::create(b, step);
    splits.push_back({static_cast<unsigned>(loop), size, stepValue,
                      b.createOrFold<arith::CeilDivUIOp>(size, stepValue)});
    count = b.createOrFold<arith::MulIOp>(count, splits.back().count);
  }

  Value rest = openTileLoop(b, kernel, count);
  SmallVector<Bounds> tile(root.getNumLoops());
  for (const Split &split : llvm::reverse(splits)) {
    Value position = rest;
    if (&split != splits.begin()) {
      position = arith::RemUIOp::create(b, rest, split.count);
      rest = arith::DivUIOp::create(b, rest, split.count);
    }
    Value lower = b.createOrFold<arith::MulIOp>(position, split.step);
    Value upper = arith::AddIOp::create(b, lower, split.step);
    if (!isOneInteger(split.step))
      upper = arith::MinSIOp::create(b, upper, split.size);
    tile[split.loop] = {lower, upper};
  }
  return tile;
}

/// Lowers a kernel that is not loop nests alone as a single tile.
static void lowerWhole(func::FuncOp kernel) {
  auto ops = llvm::to_vector(
      llvm::make_pointer_range(kernel.front().without_terminator()));
  ImplicitLocOpBuilder b(kernel.getLoc(), kernel.front().getTerminator());
  openTileLoop(b, kernel, arith::ConstantIndexOp::create(b, 1));
  for (Operation *op : ops)
    op->moveBefore(b.getBlock()->getTerminator());
  kernel.walk([](linalg::LinalgOp op) { lowerTile(op, {}); });
}

/// Moves the nest to the end of `block`, and lowers one tile of it.
static void lowerNest(Nest nest, Block *block, SmallVector<Bounds> tile) {
  tile.resize(nest.root.getNumLoops());
  for (linalg::LinalgOp start : nest.starts) {
    OpOperand *init =
        llvm::find_if(nest.root.getDpsInitsMutable(), [&](OpOperand &each) {
          return each.get() == start.getDpsInits()[0];
        });
    AffineMap map = nest.root.getMatchingIndexingMap(init);
    SmallVector<Bounds> part;
    for (unsigned axis : llvm::seq(map.getNumResults()))
      part.push_back(tile[map.getDimPosition(axis)]);
    start->moveBefore(block->getTerminator());
    lowerTile(start, part);
  }
  nest.root->moveBefore(block->getTerminator());
  lowerTile(nest.root, tile);
}

void diecast::lowerToSharedLoops(func::FuncOp kernel) {
  Type index = IndexType::get(kernel.getContext());
  kernel.front().addArguments({index, index},
                              {kernel.getLoc(), kernel.getLoc()});
  updateSignature(kernel);
  std::optional<Nests> nests = findNests(kernel);
  if (!nests)
    return lowerWhole(kernel);
  ImplicitLocOpBuilder b(kernel.getLoc(), kernel.getContext());
  SmallVector<Bounds> tile;
  for (const Nest &nest : nests->all) {
    // Nests that share rows share one loop over them.
    if (!nests->rowLoops || &nest == nests->all.begin()) {
      b.setInsertionPoint(nests->rowLoops ? nests->all.back().root : nest.root);
      tile = openTile(b, kernel, nest.root, nests->rowLoops);
    }
    lowerNest(nest, b.getBlock(), tile);
  }
}
