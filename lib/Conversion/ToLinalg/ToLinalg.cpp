// Lowers stored parameters, casts and roundings to upstream dialects.

#include "diecast/Conversion/Passes.h"

#include "FloatBits.h"
#include "ToLinalg/EncodeConstant.h"
#include "ToLinalg/LayOutScales.h"
#include "ToLinalg/Leave.h"
#include "ToLinalg/Planes.h"
#include "diecast/Dialect/Analysis/Program.h"
#include "diecast/Dialect/Analysis/Uses.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "diecast/Dialect/Transforms/Cast/Units.h"
#include "diecast/Dialect/Transforms/Import/Constants.h"
#include "diecast/Support/Error.h"

using namespace mlir;
using namespace diecast;

namespace diecast {
#define GEN_PASS_DEF_LOWERTOLINALGPASS
#include "diecast/Conversion/Passes.h.inc"
} // namespace diecast

/// `planes` are the parameter's, in its storage format.
static void lowerCast(CastOp cast, ParamOp parameter, ValueRange planes) {
  Encoding encoding = parameter.getEncoding(parameter.getStorageAttr());
  Format gather = parameter.getGatherAttr().getValue();
  auto finish = [&](ImplicitLocOpBuilder &b, Value value) {
    if (gather != encoding.format) {
      // Where loading would fail, an infinity shows the overflow. No fp32 value
      // counts as beyond the range of bf16.
      if (!parameter.getFailOnOverflow() || gather.element == DType::BF16)
        value = saturate(b, value, value, gather.element);
      value =
          expandRound(b, value, getFloatType(b.getContext(), gather.element));
    }
    return expandRound(b, value, getElementTypeOrSelf(cast));
  };
  ImplicitLocOpBuilder b(cast.getLoc(), cast);
  Value empty = tensor::EmptyOp::create(b, cast.getType(), ValueRange());
  cast.replaceAllUsesWith(decodePlanes(b, encoding, planes, empty, finish));
  cast.erase();
}

static LogicalResult lowerParameter(func::FuncOp entry, Parameter &parameter) {
  ParamOp op = parameter.op;
  BlockArgument data = parameter.argument;
  if (!isa<StoredType>(data.getType())) {
    restoreName(entry, parameter);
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
    return getPlaneType(entry.getContext(), encoding, plane);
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

  ElementsAttr value = getLiftedValue(parameter);
  if (!value)
    return success();
  // The lowered code rounds to the gather format, and cannot fail there.
  if (gather != encoding.format)
    encodeConstant(op, value, op.getEncoding(op.getGatherAttr()));
  OpBuilder atStart(entry.getBody());
  for (auto [argument, plane] :
       llvm::zip(operands, encodeConstant(op, value, encoding)))
    argument.replaceAllUsesWith(
        arith::ConstantOp::create(atStart, op.getLoc(), plane));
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
    leaveModule(module, *entries);
  }

  static LogicalResult lower(func::FuncOp entry) {
    auto parameters = getParameters(entry);
    if (failed(parameters))
      return failure();
    dissolveUnits(entry);
    for (Parameter &parameter : *parameters) {
      try {
        if (failed(lowerParameter(entry, parameter)))
          return failure();
      } catch (const Error &error) {
        return emitError(parameter.op.getLoc(), error.what());
      }
    }
    leaveEntry(entry);
    return success();
  }
};

} // namespace
