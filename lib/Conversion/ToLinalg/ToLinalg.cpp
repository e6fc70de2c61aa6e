// Lowers stored parameters, casts and roundings to upstream dialects.

#include "diecast/Conversion/Passes.h"

#include "Conversion/FloatBits.h"
#include "Dialect/IR/Annotations.h"
#include "Dialect/Transforms/Builders.h"
#include "Dialect/Transforms/Program.h"
#include "Dialect/Transforms/Units.h"

using namespace mlir;
using namespace diecast;

namespace diecast {
#define GEN_PASS_DEF_LOWERTOLINALGPASS
#include "diecast/Conversion/Passes.h.inc"
} // namespace diecast

/// Limits `value` to what `type` holds, unless `origin` was not finite.
static Value saturate(ImplicitLocOpBuilder &b, Value value, Value origin,
                      DType type) {
  auto constant = [&](float number) {
    return arith::ConstantOp::create(b, b.getF32FloatAttr(number));
  };
  float limit = getMaxFinite(type);
  Value limited = arith::MaximumFOp::create(
      b, arith::MinimumFOp::create(b, value, constant(limit)),
      constant(-limit));
  Value difference = arith::SubFOp::create(b, origin, origin);
  Value isFinite = arith::CmpFOp::create(b, arith::CmpFPredicate::ORD,
                                         difference, difference);
  return arith::SelectOp::create(b, isFinite, limited, value);
}

/// Indexes the scales from a position in the data.
static AffineMap getScaleMap(Builder &builder, const Encoding &encoding) {
  SmallVector<AffineExpr> indices;
  for (auto [axis, extent] : llvm::enumerate(encoding.group))
    indices.push_back(extent == 1 ? builder.getAffineDimExpr(axis)
                                  : builder.getAffineConstantExpr(0));
  return AffineMap::get(indices.size(), 0, indices, builder.getContext());
}

/// `operands` are the parameter's data, and its scales if it has any.
static void lowerCast(CastOp cast, ParamOp parameter, ValueRange operands) {
  Encoding encoding = parameter.getEncoding(parameter.getStorageAttr());
  DType stored = encoding.format.element;
  Format gather = parameter.getGatherAttr().getValue();
  Type element = getElementTypeOrSelf(cast);
  OpBuilder builder(cast);
  auto decode = [&](OpBuilder &nested, ValueRange elements) {
    ImplicitLocOpBuilder b(cast.getLoc(), nested);
    Value value = isFp8(stored) ? expandFp8Decode(b, elements[0], stored)
                                : expandRound(b, elements[0], b.getF32Type());
    if (encoding.format.isScaled())
      value = saturate(b, arith::MulFOp::create(b, value, elements[1]), value,
                       DType::F32);
    if (gather != encoding.format)
      value = expandRound(b, saturate(b, value, value, gather.element),
                          getFloatType(b.getContext(), gather.element));
    return expandRound(b, value, element);
  };
  Value empty = tensor::EmptyOp::create(builder, cast.getLoc(), cast.getType(),
                                        ValueRange());
  auto generic =
      createElementwise(builder, cast.getLoc(), operands, empty, decode);
  if (encoding.format.isScaled()) {
    AffineMap identity = builder.getMultiDimIdentityMap(encoding.shape.size());
    generic.setIndexingMapsAttr(builder.getAffineMapArrayAttr(
        {identity, getScaleMap(builder, encoding), identity}));
  }
  cast.replaceAllUsesWith(generic.getResult(0));
  cast.erase();
}

static LogicalResult lowerParameter(func::FuncOp entry, Parameter &parameter) {
  ParamOp op = parameter.op;
  BlockArgument data = parameter.argument;
  if (!isa<StoredType>(data.getType()))
    return success();
  Encoding encoding = op.getEncoding(op.getStorageAttr());
  Format gather = op.getGatherAttr().getValue();
  if (gather != encoding.format && isFp8(gather.element))
    return emitError(op.getLoc())
           << "the upstream lowering cannot encode '" << op.getName() << "' as "
           << gather.getName() << " for a gather; store it in that format";

  Builder builder(entry);
  unsigned index = data.getArgNumber();
  DType stored = encoding.format.element;
  Type element = isFp8(stored) ? Type(builder.getI8Type())
                               : getFloatType(builder.getContext(), stored);
  data.setType(RankedTensorType::get(encoding.shape, element));
  entry.removeArgAttr(index, annotation::param);
  entry.removeArgAttr(index, annotation::buffer);
  entry.setArgAttr(index, annotation::data, op.getNameAttr());
  entry.setArgAttr(index, annotation::format,
                   builder.getStringAttr(encoding.format.getName()));
  SmallVector<Value> operands{data};
  if (encoding.format.isScaled()) {
    if (failed(entry.insertArgument(
            index + 1,
            RankedTensorType::get(encoding.getScaleShape(),
                                  builder.getF32Type()),
            builder.getDictionaryAttr({{annotation::scales, op.getNameAttr()}}),
            data.getLoc())))
      return failure();
    operands.push_back(entry.getArgument(index + 1));
  }
  for (Operation *user : llvm::to_vector(data.getUsers()))
    if (auto cast = dyn_cast<CastOp>(user))
      lowerCast(cast, op, operands);
  return success();
}

namespace {

struct LowerToLinalgPass
    : diecast::impl::LowerToLinalgPassBase<LowerToLinalgPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    auto entry = enterStage(module, getArgument(), {"diecast-layerwise-cast"});
    if (failed(entry))
      return signalPassFailure();
    auto parameters = getParameters(*entry);
    if (failed(parameters))
      return signalPassFailure();
    dissolveUnits(*entry);
    for (Parameter &parameter : *parameters) {
      if (failed(lowerParameter(*entry, parameter)))
        return signalPassFailure();
      parameter.op.erase();
    }
    updateSignature(*entry);
    convertElementwiseToGenerics(*entry);
    expandRoundOps(*entry);
    simplifyDimsAndEraseDead(*entry);
    module.walk([](Operation *op) {
      for (StringRef name : {annotation::stage, annotation::units,
                             annotation::warnings, annotation::compute})
        op->removeAttr(name);
    });
  }
};

} // namespace
