// A stored parameter's planes as upstream's tensors, and how linalg decodes
// them.

#include "ToLinalg/Planes.h"

#include "FloatBits.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace diecast;

RankedTensorType diecast::getPlaneType(MLIRContext *context,
                                       const Encoding &encoding, size_t plane) {
  return RankedTensorType::get(
      encoding.getPlaneShape(plane),
      getEntryType(context, encoding.format.getPlane(plane).type));
}

Value diecast::readElement(ImplicitLocOpBuilder &b, Value source,
                           ValueRange indices) {
  if (isa<MemRefType>(source.getType()))
    return memref::LoadOp::create(b, source, indices);
  return tensor::ExtractOp::create(b, source, indices);
}

Value diecast::fillElements(ImplicitLocOpBuilder &b, Value destination,
                            ValueRange inputs, ArrayRef<AffineMap> maps,
                            ElementBody body) {
  auto type = cast<ShapedType>(destination.getType());
  SmallVector<AffineMap> allMaps(maps);
  allMaps.push_back(b.getMultiDimIdentityMap(type.getRank()));
  SmallVector<Type> results(isa<TensorType>(type), type);
  auto generic = linalg::GenericOp::create(
      b, results, inputs, destination, allMaps,
      SmallVector<utils::IteratorType>(type.getRank(),
                                       utils::IteratorType::parallel),
      [&](OpBuilder &nested, Location location, ValueRange elements) {
        ImplicitLocOpBuilder inside(location, nested);
        linalg::YieldOp::create(inside, body(inside, elements.drop_back()));
      });
  return results.empty() ? Value() : generic.getResult(0);
}

SmallVector<Value> diecast::getPosition(ImplicitLocOpBuilder &b, int64_t rank) {
  return llvm::map_to_vector(llvm::seq(rank), [&](int64_t loop) -> Value {
    return linalg::IndexOp::create(b, loop);
  });
}

Value diecast::saturate(ImplicitLocOpBuilder &b, Value value, Value origin,
                        DType type) {
  auto constant = [&](float number) {
    return arith::ConstantOp::create(b, b.getF32FloatAttr(number));
  };
  float limit = getMaxFinite(type);
  Value limited = arith::MinimumFOp::create(b, value, constant(limit));
  limited = arith::MaximumFOp::create(b, limited, constant(-limit));
  Value difference = arith::SubFOp::create(b, origin, origin);
  Value isFinite = arith::CmpFOp::create(b, arith::CmpFPredicate::ORD,
                                         difference, difference);
  return arith::SelectOp::create(b, isFinite, limited, value);
}

SmallVector<Value> diecast::findScale(ImplicitLocOpBuilder &b,
                                      const Encoding &encoding,
                                      ValueRange position) {
  SmallVector<Value> indices;
  for (auto [index, extent] : llvm::zip(position, encoding.group))
    indices.push_back(b.createOrFold<arith::DivUIOp>(
        index, arith::ConstantIndexOp::create(b, extent)));
  return indices;
}

Value diecast::decodeElement(ImplicitLocOpBuilder &b, Format format, Value code,
                             Value scale) {
  Value value = expandDecode(b, code, format.element);
  if (!format.isScaled())
    return value;
  scale = expandDecode(b, scale, format.getOnlyScale().type);
  return saturate(b, arith::MulFOp::create(b, value, scale), value, DType::F32);
}

/// Whether a scale covers only part of an axis, and more than one value of it.
/// Upstream's tiling cannot take the indexing map that this would need.
static bool hasPartialGroups(const Encoding &encoding) {
  return llvm::any_of(llvm::zip(encoding.group, encoding.shape), [](auto axis) {
    auto [extent, size] = axis;
    return extent > 1 && extent < size;
  });
}

/// Indexes the scales from a position in the data.
static AffineMap getScaleMap(Builder &builder, const Encoding &encoding) {
  SmallVector<AffineExpr> indices;
  for (auto [axis, extent] : llvm::enumerate(encoding.group))
    indices.push_back(extent == 1 ? builder.getAffineDimExpr(axis)
                                  : builder.getAffineConstantExpr(0));
  return AffineMap::get(indices.size(), 0, indices, builder.getContext());
}

Value diecast::decodePlanes(
    ImplicitLocOpBuilder &b, const Encoding &encoding, ValueRange planes,
    Value destination,
    function_ref<Value(ImplicitLocOpBuilder &, Value)> finish) {
  int64_t rank = std::ssize(encoding.shape);
  SmallVector<AffineMap> maps{b.getMultiDimIdentityMap(rank)};
  bool extractsScales = hasPartialGroups(encoding);
  if (encoding.format.isScaled() && !extractsScales)
    maps.push_back(getScaleMap(b, encoding));
  auto decode = [&](ImplicitLocOpBuilder &in, ValueRange elements) {
    Value scale =
        extractsScales
            ? readElement(in, planes[scalePlane],
                          findScale(in, encoding, getPosition(in, rank)))
            : elements.back();
    return finish(in,
                  decodeElement(in, encoding.format, elements.front(), scale));
  };
  return fillElements(b, destination, planes.take_front(maps.size()), maps,
                      decode);
}
