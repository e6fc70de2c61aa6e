// Lets the layers of an unrolled loop share their casts and their kernels.

#include "Schedule/SharedLayers.h"

#include "diecast/Dialect/Analysis/Views.h"
#include "diecast/Dialect/IR/Dialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

using namespace mlir;
using namespace diecast;

/// Enough for a bias or a norm. A stack of matrices must not stay wide.
constexpr int64_t longestVector = 1 << 16;

static Value skipReshapes(Value value) {
  Operation *op = value.getDefiningOp();
  return op && isReshape(op) ? skipReshapes(op->getOperand(0)) : value;
}

static std::optional<int64_t> getLayer(tensor::ExtractOp read) {
  return read.getIndices().size() < 2
             ? std::nullopt
             : getConstantIntValue(read.getIndices().front());
}

/// Each use has a cast of its own, which decodes all the layers.
static void castOnce(ArrayRef<tensor::ExtractOp> reads) {
  DenseMap<std::pair<Type, Attribute>, CastOp> firsts;
  for (tensor::ExtractOp read : reads) {
    auto cast = skipReshapes(read.getTensor()).getDefiningOp<CastOp>();
    auto type = cast ? llvm::cast<ShapedType>(cast.getType()) : nullptr;
    if (!cast || cast.getKind() == Kind::Weight || type.getRank() < 2 ||
        type.getNumElements() > type.getDimSize(0) * longestVector)
      continue;
    CastOp first =
        firsts.try_emplace({type, cast.getChannelsAttr()}, cast).first->second;
    if (first->isBeforeInBlock(cast)) {
      cast.replaceAllUsesWith(first.getResult());
      cast.erase();
    }
  }
}

DenseSet<Value> diecast::shareLayers(func::FuncOp entry) {
  llvm::MapVector<Value, SmallVector<tensor::ExtractOp>> stacks;
  for (auto op : entry.getOps<linalg::GenericOp>())
    op.walk([&](tensor::ExtractOp read) {
      Value root = skipReshapes(read.getTensor());
      auto cast = root.getDefiningOp<CastOp>();
      if (getLayer(read) && root.getParentBlock() == op->getBlock() &&
          (cast || isa<BlockArgument>(root)))
        stacks[cast ? cast.getSource() : root].push_back(read);
    });

  OpBuilder builder(entry.getBody());
  std::map<int64_t, Value> positions;
  for (auto &reads : llvm::make_second_range(stacks)) {
    if (llvm::all_equal(llvm::map_range(reads, getLayer)))
      continue;
    castOnce(reads);
    for (tensor::ExtractOp read : reads) {
      int64_t layer = *getLayer(read);
      Value &position = positions[layer];
      if (!position)
        position =
            arith::ConstantIndexOp::create(builder, read.getLoc(), layer);
      read.getIndicesMutable()[0].set(position);
    }
  }
  return {llvm::from_range, llvm::make_second_range(positions)};
}
