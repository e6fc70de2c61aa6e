// Lowers stored parameters, casts and roundings to upstream dialects.

#include "diecast/Conversion/Passes.h"

#include "FloatBits.h"
#include "ToLinalg/EncodeConstant.h"
#include "ToLinalg/LayOutScales.h"
#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/Analysis/Program.h"
#include "diecast/Dialect/Analysis/Uses.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "diecast/Dialect/Transforms/Cast/Units.h"
#include "diecast/Dialect/Transforms/Import/Constants.h"
#include "diecast/Dialect/Transforms/Import/Picks.h"
#include "diecast/Support/Error.h"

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

/// Whether a scale covers only part of an axis, and more than one value of it.
/// Upstream's tiling cannot take the indexing map that this would need.
static bool hasPartialGroups(const Encoding &encoding) {
  return llvm::any_of(llvm::zip(encoding.group, encoding.shape), [](auto axis) {
    auto [extent, size] = axis;
    return extent > 1 && extent < size;
  });
}

/// Reads the scale of the element that the enclosing generic is at.
static Value extractScale(ImplicitLocOpBuilder &b, Value scales,
                          const Encoding &encoding) {
  SmallVector<Value> indices;
  for (auto [axis, extent] : llvm::enumerate(encoding.group)) {
    Value position = linalg::IndexOp::create(b, axis);
    indices.push_back(b.createOrFold<arith::DivUIOp>(
        position, arith::ConstantIndexOp::create(b, extent)));
  }
  return tensor::ExtractOp::create(b, scales, indices);
}

/// Indexes the scales from a position in the data.
static AffineMap getScaleMap(Builder &builder, const Encoding &encoding) {
  SmallVector<AffineExpr> indices;
  for (auto [axis, extent] : llvm::enumerate(encoding.group))
    indices.push_back(extent == 1 ? builder.getAffineDimExpr(axis)
                                  : builder.getAffineConstantExpr(0));
  return AffineMap::get(indices.size(), 0, indices, builder.getContext());
}

/// `operands` are the parameter's planes.
static void lowerCast(CastOp cast, ParamOp parameter, ValueRange operands) {
  Encoding encoding = parameter.getEncoding(parameter.getStorageAttr());
  Format gather = parameter.getGatherAttr().getValue();
  Type element = getElementTypeOrSelf(cast);
  OpBuilder builder(cast);
  bool mapsScales = encoding.format.isScaled() && !hasPartialGroups(encoding);
  auto decode = [&](OpBuilder &nested, ValueRange elements) {
    ImplicitLocOpBuilder b(cast.getLoc(), nested);
    Value value =
        expandDecode(b, elements[codesPlane], encoding.format.element);
    if (encoding.format.isScaled()) {
      Value scale = mapsScales
                        ? elements[scalePlane]
                        : extractScale(b, operands[scalePlane], encoding);
      scale = expandDecode(b, scale, encoding.format.getOnlyScale().type);
      value = saturate(b, arith::MulFOp::create(b, value, scale), value,
                       DType::F32);
    }
    if (gather != encoding.format) {
      // Where loading would fail, an infinity shows the overflow. No fp32 value
      // counts as beyond the range of bf16.
      if (!parameter.getFailOnOverflow() || gather.element == DType::BF16)
        value = saturate(b, value, value, gather.element);
      value =
          expandRound(b, value, getFloatType(b.getContext(), gather.element));
    }
    return expandRound(b, value, element);
  };
  Value empty = tensor::EmptyOp::create(builder, cast.getLoc(), cast.getType(),
                                        ValueRange());
  auto generic =
      createElementwise(builder, cast.getLoc(),
                        operands.take_front(1 + mapsScales), empty, decode);
  if (mapsScales) {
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
  if (!isa<StoredType>(data.getType())) {
    // The symbol will be gone, so the argument gets its name back.
    entry.setArgAttr(data.getArgNumber(),
                     parameter.isBuffer ? annotation::buffer
                                        : annotation::param,
                     op.getTensorName());
    return success();
  }
  Encoding encoding = op.getEncoding(op.getStorageAttr());
  Format gather = op.getGatherAttr().getValue();
  if (gather != encoding.format && gather.isQuantised())
    return emitError(op.getLoc())
           << "the upstream lowering cannot encode '"
           << op.getTensorName().getValue() << "' as " << gather.getName()
           << " for a gather; store it in that format";
  for (Operation *user : data.getUsers())
    if (gather.hasGroupsAlongContraction() &&
        getGatheredEncoding(op, user) != encoding)
      return emitError(user->getLoc())
             << "the upstream lowering cannot make the column-wise "
             << gather.getName() << " data of '"
             << op.getTensorName().getValue()
             << "' for the backward pass; store it in another format";

  Builder builder(entry);
  unsigned index = data.getArgNumber();
  auto getType = [&](size_t plane) {
    return RankedTensorType::get(
        encoding.getPlaneShape(plane),
        getEntryType(entry.getContext(), encoding.format.getPlane(plane).type));
  };
  data.setType(getType(codesPlane));
  entry.removeArgAttr(index, annotation::param);
  entry.removeArgAttr(index, annotation::buffer);
  entry.setArgAttr(index, annotation::data, op.getTensorName());
  entry.setArgAttr(index, annotation::format,
                   builder.getStringAttr(encoding.format.getName()));
  SmallVector<Value> operands{data};
  for (size_t plane = scalePlane; plane < encoding.format.getNumPlanes();
       ++plane) {
    // Only a function whose type cannot be changed fails, and this is a func.
    std::ignore = entry.insertArgument(
        index + plane, getType(plane),
        builder.getDictionaryAttr({{annotation::scales, op.getTensorName()}}),
        data.getLoc());
    operands.push_back(entry.getArgument(index + plane));
  }
  for (Operation *user : llvm::to_vector(data.getUsers()))
    if (auto cast = dyn_cast<CastOp>(user))
      lowerCast(cast, op, operands);
    else if (auto scales = dyn_cast<ScalesOp>(user))
      lowerScales(scales, encoding, operands[scalePlane]);
    else
      return emitError(user->getLoc())
             << "the upstream lowering cannot give '"
             << op.getTensorName().getValue() << "' to '" << user->getName()
             << "', which reads it as it is stored; lower that op first";

  // What came as a constant goes as one, so callers pass no data for it.
  ElementsAttr value =
      parameter.isBuffer ? nullptr : getConstantValue(parameter);
  if (!value)
    return success();
  OpBuilder atStart(entry.getBody());
  SmallVector<Value> constants =
      encodeConstant(atStart, op, value, ValueRange(operands).getTypes());
  for (auto [argument, constant] : llvm::zip(operands, constants))
    argument.replaceAllUsesWith(constant);
  BitVector erased(entry.getNumArguments());
  erased.set(index, index + operands.size());
  return entry.eraseArguments(erased);
}

/// A function that an earlier run lowered has no symbol to share, so nothing
/// else has made it agree with this run's on the data that callers pass.
static LogicalResult checkSameData(ModuleOp module) {
  using Key = std::tuple<Attribute, StringRef>;
  DenseMap<Key, std::tuple<func::FuncOp, Type, Attribute>> known;
  for (auto function : module.getOps<func::FuncOp>())
    for (auto [index, type] : llvm::enumerate(function.getArgumentTypes()))
      for (StringRef plane : {annotation::data, annotation::scales}) {
        Attribute name = function.getArgAttr(index, plane);
        if (!name)
          continue;
        Attribute format = function.getArgAttr(index, annotation::format);
        auto [first, firstType, firstFormat] =
            known.try_emplace({name, plane}, function, type, format)
                .first->second;
        if (firstType != type || firstFormat != format)
          return emitError(function.getLoc())
                 << "functions '" << first.getName() << "' and '"
                 << function.getName() << "' share " << name
                 << ", but take it in different formats or with scales along "
                    "different axes; lower them in one run, with entry="
                 << first.getName() << "," << function.getName();
      }
  return success();
}

namespace {

struct LowerToLinalgPass
    : diecast::impl::LowerToLinalgPassBase<LowerToLinalgPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    auto entries =
        enterStage(module, getArgument(), {"diecast-layerwise-cast"});
    if (failed(forEachEntry(entries, lower)) || failed(checkSameData(module)))
      return signalPassFailure();
    // Entries that are at another stage still need what describes the model.
    if (!getEntries(module).empty())
      return;
    for (ParamOp op : llvm::make_early_inc_range(module.getOps<ParamOp>()))
      op.erase();
    module->removeAttr(annotation::units);
    module->removeAttr(annotation::warnings);
    // A function that is lowered later needs the policy too.
    if (llvm::all_of(module.getOps<func::FuncOp>(), [&](func::FuncOp function) {
          return !function.isPublic() || llvm::is_contained(*entries, function);
        }))
      module->removeAttr(annotation::policy);
  }

  static LogicalResult lower(func::FuncOp entry) {
    auto parameters = getParameters(entry);
    if (failed(parameters))
      return failure();
    dissolveUnits(entry);
    expandPicks(entry);
    for (Parameter &parameter : *parameters) {
      try {
        if (failed(lowerParameter(entry, parameter)))
          return failure();
      } catch (const Error &error) {
        return emitError(parameter.op.getLoc(), error.what());
      }
    }
    updateSignature(entry);
    convertElementwiseToGenerics(entry);
    expandRoundOps(entry);
    simplifyDimsAndEraseDead(entry);
    entry->removeAttr(annotation::stage);
    return success();
  }
};

} // namespace
