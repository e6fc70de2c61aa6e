// Lowers diecast.scales to a generic.

#include "ToLinalg/LayOutScales.h"

#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Numerics/ScaleLayout.h"

using namespace mlir;
using namespace diecast;

static Value reshape(ImplicitLocOpBuilder &b, Value value,
                     ArrayRef<int64_t> shape) {
  auto groupAll = [](int64_t rank) {
    return SmallVector<ReassociationIndices>{
        llvm::to_vector<2>(llvm::seq(rank))};
  };
  auto type = cast<RankedTensorType>(value.getType());
  value = tensor::CollapseShapeOp::create(b, value, groupAll(type.getRank()));
  return tensor::ExpandShapeOp::create(b, type.clone(shape), value,
                                       groupAll(shape.size()));
}

void diecast::lowerScales(ScalesOp op, const Encoding &encoding, Value scales) {
  PaddedScales layout = *ScaleLayout::find(op.getLayout())->arrange(encoding);
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  Value grid = reshape(builder, scales,
                       {layout.matrices, layout.grid[0], layout.grid[1]});
  SmallVector<int64_t> extents{layout.matrices};
  for (const ScaleDigit &digit : layout.digits)
    extents.push_back(digit.extent);

  auto read = [&](OpBuilder &nested, ValueRange) -> Value {
    ImplicitLocOpBuilder b(op.getLoc(), nested);
    auto constant = [&](int64_t number) -> Value {
      return arith::ConstantIndexOp::create(b, number);
    };
    SmallVector<Value> at{linalg::IndexOp::create(b, 0), constant(0),
                          constant(0)};
    for (auto [loop, digit] : llvm::enumerate(layout.digits))
      at[1 + digit.axis] = arith::AddIOp::create(
          b, at[1 + digit.axis],
          arith::MulIOp::create(b, linalg::IndexOp::create(b, 1 + loop),
                                constant(digit.step)));
    // Padding reads the first scale, and drops it.
    SmallVector<Value> isInside;
    for (auto [index, extent] : llvm::zip(llvm::drop_begin(at), layout.grid)) {
      isInside.push_back(arith::CmpIOp::create(b, arith::CmpIPredicate::ult,
                                               index, constant(extent)));
      index = arith::SelectOp::create(b, isInside.back(), index, constant(0));
    }
    return arith::SelectOp::create(
        b, arith::AndIOp::create(b, isInside[0], isInside[1]),
        tensor::ExtractOp::create(b, grid, at),
        arith::ConstantOp::create(b, b.getI8IntegerAttr(layout.padding)));
  };
  Value empty = tensor::EmptyOp::create(builder, extents, builder.getI8Type());
  Value digits =
      createElementwise(builder, op.getLoc(), {}, empty, read).getResult(0);
  op.replaceAllUsesWith(reshape(builder, digits, op.getType().getShape()));
  op.erase();
}
