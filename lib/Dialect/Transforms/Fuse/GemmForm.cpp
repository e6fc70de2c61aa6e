// Brings the operands and result of a contraction into row-major GEMM order.

#include "Fuse/GemmForm.h"

#include "diecast/Dialect/Analysis/Builders.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace diecast;

static SmallVector<int64_t> getPermutation(AffineMap map,
                                           ArrayRef<unsigned> loops) {
  return llvm::map_to_vector(loops, [&](unsigned loop) -> int64_t {
    return *map.getResultPosition(getAffineDimExpr(loop, map.getContext()));
  });
}

Value diecast::orderAxes(OpBuilder &builder, Value value, AffineMap map,
                         ArrayRef<unsigned> loops) {
  return transpose(builder, value, getPermutation(map, loops));
}

Value diecast::restoreAxes(OpBuilder &builder, Value value,
                           ArrayRef<unsigned> loops, AffineMap map, Type like) {
  auto type = cast<ShapedType>(like);
  value = transpose(builder, value,
                    invertPermutationVector(getPermutation(map, loops)));
  return castTensor(builder, value, type.clone(getElementTypeOrSelf(value)));
}

Value diecast::createGemmDestination(OpBuilder &builder, Value input,
                                     OpFoldResult columns, Type element) {
  SmallVector<OpFoldResult> sizes =
      tensor::getMixedSizes(builder, input.getLoc(), input);
  sizes.back() = columns;
  return tensor::EmptyOp::create(builder, input.getLoc(), sizes, element);
}

SmallVector<ReassociationIndices> diecast::groupTrailing(int64_t kept,
                                                         int64_t rank) {
  SmallVector<ReassociationIndices> groups;
  for (int64_t axis : llvm::seq(kept))
    groups.push_back({axis});
  if (rank > kept)
    groups.push_back(llvm::to_vector<2>(llvm::seq(kept, rank)));
  else if (kept > 0)
    groups.back().push_back(kept);
  return groups;
}
