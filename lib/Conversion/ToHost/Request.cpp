// Writes one of HostABI.h's requests on a function's stack.

#include "ToHost/Request.h"

#include "diecast/Artifact/HostABI.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace diecast::host {

Value getI64(ImplicitLocOpBuilder &b, int64_t value) {
  return arith::ConstantIntOp::create(b, value, 64);
}

Value toI64(ImplicitLocOpBuilder &b, Value value) {
  if (isa<MemRefType>(value.getType()))
    value = memref::ExtractAlignedPointerAsIndexOp::create(b, value);
  return getValueOrCreateCastToIndexLike(b, b.getLoc(), b.getI64Type(), value);
}

Value countElements(ImplicitLocOpBuilder &b, Value buffer, int64_t axes) {
  Value count = getI64(b, 1);
  for (int64_t axis : llvm::seq(axes))
    count = b.createOrFold<arith::MulIOp>(
        toI64(b, b.createOrFold<memref::DimOp>(buffer, axis)), count);
  return count;
}

Value countBytes(ImplicitLocOpBuilder &b, Value buffer) {
  auto type = cast<MemRefType>(buffer.getType());
  Value elements = countElements(b, buffer, type.getRank());
  return b.createOrFold<arith::MulIOp>(
      elements, getI64(b, type.getElementTypeBitWidth() / 8));
}

void Request::write(ArrayRef<int64_t> fields, const Weight *weight,
                    ValueRange addresses) {
  SmallVector<Value> values = llvm::map_to_vector(
      fields, [&](int64_t field) { return getI64(b, field); });
  static_assert(sizeof(hostabi::Shard) == 3 * sizeof(int64_t));
  for (int64_t shard : llvm::seq(weight ? weight->numShards : 0)) {
    for (size_t plane : {codesPlane, scalePlane}) {
      auto [buffer, offset] = weight->locate(plane, shard);
      values.push_back(plane < weight->getNumPlanes()
                           ? b.createOrFold<arith::AddIOp>(addresses[buffer],
                                                           getI64(b, offset))
                           : getI64(b, 0));
    }
    values.push_back(
        getI64(b, weight->slot.getStretch(codesPlane, shard).bytes));
  }
  words = memref::AllocaOp::create(
      b, MemRefType::get(std::ssize(values), b.getI64Type()));
  for (auto [position, value] : llvm::enumerate(values))
    set(position * sizeof(int64_t), value);
}

static Value getWord(ImplicitLocOpBuilder &b, size_t field) {
  return arith::ConstantIndexOp::create(b, field / sizeof(int64_t));
}

void Request::set(size_t field, Value value) {
  memref::StoreOp::create(b, value, words, getWord(b, field));
}

Value Request::get(size_t field) {
  return memref::LoadOp::create(b, words, getWord(b, field));
}

} // namespace diecast::host
