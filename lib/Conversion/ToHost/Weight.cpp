// Finds and reads a stored parameter's bytes, in a host's function.

#include "ToHost/Weight.h"

#include "FloatBits.h"
#include "ToLinalg/Planes.h"

using namespace mlir;

namespace diecast::host {

Weight::Weight(const Encoding &encoding, int64_t rowStep, int64_t numShards)
    : encoding(encoding), rowStep(rowStep), numShards(numShards),
      slot(ShardLayout({&encoding, 1}, {&rowStep, 1}, numShards).getSlot(0)) {}

RankedTensorType withRows(RankedTensorType type, int64_t rows) {
  SmallVector<int64_t> shape(type.getShape());
  shape.front() = rows;
  return type.clone(shape);
}

RankedTensorType Weight::getShardType(MLIRContext *context, size_t plane,
                                      int64_t shard) const {
  RankedTensorType whole = getPlaneType(context, encoding, plane);
  const PlaneLayout &layout = slot.planes[plane];
  if (isWhole() || layout.spansRows)
    return whole;
  return withRows(
      whole, llvm::divideCeilSigned(slot.getNumRows(shard), layout.bandRows));
}

Weight::Address Weight::locate(size_t plane, int64_t shard) const {
  if (place == Place::Gathered)
    return {0, shard * stride + slot.offsets[plane]};
  return {shard * getNumPlanes() + plane, 0};
}

static Value index(ImplicitLocOpBuilder &b, int64_t value) {
  return arith::ConstantIndexOp::create(b, value);
}

static Value multiplyAdd(ImplicitLocOpBuilder &b, Value value, int64_t factor,
                         Value addend) {
  Value product = b.createOrFold<arith::MulIOp>(value, index(b, factor));
  return b.createOrFold<arith::AddIOp>(product, addend);
}

Value Weight::readGathered(ImplicitLocOpBuilder &b, size_t plane, Value shard,
                           ValueRange indices) const {
  RankedTensorType type = getPlaneType(b.getContext(), encoding, plane);
  Value entry = index(b, 0);
  for (auto [position, extent] : llvm::zip(indices, type.getShape()))
    entry = multiplyAdd(b, entry, extent, position);
  unsigned width = type.getElementTypeBitWidth();
  Value start = multiplyAdd(b, shard, stride, index(b, slot.offsets[plane]));
  start = multiplyAdd(b, entry, width / 8, start);

  Type integer = b.getIntegerType(width);
  Value bits = readElement(b, buffers[0], start);
  if (width == 8)
    return bits;
  bits = arith::ExtUIOp::create(b, integer, bits);
  for (unsigned shift = 8; shift < width; shift += 8) {
    Value at = arith::AddIOp::create(b, start, index(b, shift / 8));
    Value byte =
        arith::ExtUIOp::create(b, integer, readElement(b, buffers[0], at));
    byte = arith::ShLIOp::create(
        b, byte, arith::ConstantIntOp::create(b, integer, shift));
    bits = arith::OrIOp::create(b, bits, byte);
  }
  return b.createOrFold<arith::BitcastOp>(type.getElementType(), bits);
}

Value Weight::readEntry(ImplicitLocOpBuilder &b, size_t plane,
                        SmallVector<Value> indices) const {
  const PlaneLayout &layout = slot.planes[plane];
  int64_t holders = layout.spansRows
                        ? 1
                        : llvm::divideCeilSigned(slot.rows, slot.rowsPerRank);
  Value shard = index(b, 0);
  if (holders > 1) {
    Value rows = index(b, slot.rowsPerRank / layout.bandRows);
    shard = arith::DivUIOp::create(b, indices[0], rows);
    indices[0] = arith::RemUIOp::create(b, indices[0], rows);
  }
  if (place == Place::Gathered)
    return readGathered(b, plane, shard, indices);
  if (holders <= 1)
    return readElement(b, buffers[plane], indices);

  auto choice = scf::IndexSwitchOp::create(
      b, getElementTypeOrSelf(buffers[plane]), shard,
      llvm::to_vector(llvm::seq<int64_t>(1, holders)), holders - 1);
  OpBuilder::InsertionGuard guard(b);
  // The default region comes first, and is that of shard 0.
  for (auto [holder, region] : llvm::enumerate(choice->getRegions())) {
    b.createBlock(&region);
    scf::YieldOp::create(
        b, readElement(b, buffers[locate(plane, holder).buffer], indices));
  }
  return choice.getResult(0);
}

Value Weight::read(ImplicitLocOpBuilder &b, ValueRange position) const {
  Value code = readEntry(b, codesPlane, position);
  Value scale = encoding.format.isScaled()
                    ? readEntry(b, scalePlane, findScale(b, encoding, position))
                    : nullptr;
  return decodeElement(b, encoding.format, code, scale);
}

} // namespace diecast::host
