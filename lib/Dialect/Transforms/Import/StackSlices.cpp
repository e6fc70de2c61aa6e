// Simplifies how the trips of an unrolled loop read and write stacks.

#include "Import/StackSlices.h"

#include "diecast/Dialect/Analysis/Builders.h"

using namespace mlir;
using namespace diecast;

template <typename Slice>
static void foldOffsets(Slice op, RankedTensorType whole,
                        KnownIntegers &known) {
  SmallVector<int64_t> offsets(op.getStaticOffsets());
  SmallVector<Value> unknown;
  for (auto [offset, mixed] : llvm::zip(offsets, op.getMixedOffsets())) {
    auto value = dyn_cast<Value>(mixed);
    if (!value)
      continue;
    if (IntegerAttr number = known.get(value); number && number.getInt() >= 0)
      offset = number.getInt();
    else
      unknown.push_back(value);
  }
  if (!verifyInBoundsSlice(whole.getShape(), offsets, op.getStaticSizes(),
                           op.getStaticStrides())
           .isValid)
    return;
  op.setStaticOffsets(offsets);
  op.getOffsetsMutable().assign(unknown);
}

/// The position along the first axis, if the slice has only that one.
static std::optional<int64_t> getLayer(OffsetSizeAndStrideOpInterface slice) {
  if (slice.getStaticSizes().empty() || slice.getStaticSizes()[0] != 1 ||
      slice.isDynamicOffset(0))
    return std::nullopt;
  return slice.getStaticOffset(0);
}

/// A loop that updates a stack, such as a cache, reads each layer as it was.
static void readPastOtherLayers(tensor::ExtractSliceOp read) {
  std::optional<int64_t> layer = getLayer(read);
  while (auto write = read.getSource().getDefiningOp<tensor::InsertSliceOp>()) {
    if (!layer || getLayer(write).value_or(*layer) == *layer)
      return;
    read.getSourceMutable().set(write.getDest());
  }
}

void diecast::makeSliceStatic(Operation *op, KnownIntegers &known) {
  if (auto write = dyn_cast<tensor::InsertSliceOp>(op))
    foldOffsets(write, write.getDestType(), known);
  if (auto read = dyn_cast<tensor::ExtractSliceOp>(op)) {
    foldOffsets(read, read.getSourceType(), known);
    readPastOtherLayers(read);
  }
}

Value diecast::joinInsertedLayers(Value stack) {
  auto last = stack.getDefiningOp<tensor::InsertSliceOp>();
  if (!last || !getLayer(last) || !last.getType().hasStaticShape())
    return stack;
  RankedTensorType type = last.getType();
  SmallVector<int64_t> shape(type.getShape());
  shape[0] = 1;
  std::map<int64_t, Value> layers;
  for (auto write = last; std::ssize(layers) < type.getDimSize(0);
       write = write.getDest().getDefiningOp<tensor::InsertSliceOp>()) {
    // With these sizes, a static slice that fits is a whole layer.
    if (!write || write->getNumOperands() != 2 || !write.hasUnitStride() ||
        write.getStaticSizes() != ArrayRef(shape))
      return stack;
    layers.try_emplace(write.getStaticOffset(0), write.getSource());
  }

  ImplicitLocOpBuilder b(last.getLoc(), last);
  SmallVector<Value> parts;
  for (Value layer : llvm::make_second_range(layers)) {
    auto own = cast<RankedTensorType>(layer.getType());
    if (own.getRank() < type.getRank())
      layer = tensor::ExpandShapeOp::create(
          b, type.clone(shape), layer,
          *getReassociationIndicesForReshape(own, type.clone(shape)));
    parts.push_back(layer);
  }
  auto joined = tensor::ConcatOp::create(b, type, 0, parts);
  copyAnnotations(last, joined);
  return joined;
}
