// Lowers casts and lookups to generics that read a weight where it lies.

#include "ToHost/Entry.h"

#include "FloatBits.h"
#include "ToLinalg/Planes.h"

using namespace mlir;

namespace diecast::host {

static Value decodeAll(ImplicitLocOpBuilder &b, const Weight &weight,
                       Value destination) {
  auto round = [&](ImplicitLocOpBuilder &in, Value value) {
    return expandRound(in, value, getElementTypeOrSelf(destination));
  };
  if (weight.isWhole())
    return decodePlanes(b, weight.encoding, weight.buffers, destination, round);
  int64_t rank = std::ssize(weight.encoding.shape);
  return fillElements(
      b, destination, {}, {}, [&](ImplicitLocOpBuilder &in, ValueRange) {
        return round(in, weight.read(in, getPosition(in, rank)));
      });
}

static Value decodeRows(ImplicitLocOpBuilder &b, const Weight &weight,
                        Value indices, Value destination) {
  int64_t last = cast<ShapedType>(indices.getType()).getRank();
  auto decode = [&](ImplicitLocOpBuilder &in, ValueRange number) {
    Value rows = arith::ConstantIntOp::create(in, weight.slot.rows, 64);
    cf::AssertOp::create(
        in,
        arith::CmpIOp::create(in, arith::CmpIPredicate::ult, number[0], rows),
        "an index is outside the table " + weight.name.str());
    SmallVector<Value> position{
        arith::IndexCastOp::create(in, in.getIndexType(), number[0]),
        linalg::IndexOp::create(in, last)};
    return expandRound(in, weight.read(in, position),
                       getElementTypeOrSelf(destination));
  };
  return fillElements(
      b, destination, indices,
      AffineMap::getMultiDimIdentityMap(last + 1, b.getContext())
          .dropResult(last),
      decode);
}

void lowerDecoding(const Weight &weight, Operation *op) {
  ImplicitLocOpBuilder b(op->getLoc(), op);
  Value indices, destination = op->getOperands().back();
  if (auto whole = dyn_cast<CastOp>(op))
    destination = tensor::EmptyOp::create(b, whole.getType(), ValueRange());
  else if (auto lookup = dyn_cast<LookupOp>(op))
    indices = lookup.getIndices();
  else
    indices = cast<DecodeOp>(op).getIndices();
  if (Value result = indices ? decodeRows(b, weight, indices, destination)
                             : decodeAll(b, weight, destination))
    op->replaceAllUsesWith(ValueRange(result));
  op->erase();
}

} // namespace diecast::host
