// Verifiers and folders of the dialect's ops.

#include "diecast/Dialect/IR/Dialect.h"

#include "diecast/Dialect/IR/Upgrade.h"
#include "diecast/Numerics/AttentionLayout.h"
#include "diecast/Numerics/ScaleLayout.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace diecast;

/// Text that release 0.1 printed has a string.
static ParseResult parseParamSymbol(OpAsmParser &parser, StringAttr &symbol) {
  if (succeeded(parser.parseOptionalSymbolName(symbol)))
    return success();
  return parser.parseAttribute(symbol, parser.getBuilder().getNoneType());
}

static void printParamSymbol(OpAsmPrinter &printer, ParamOp /*op*/,
                             StringAttr symbol) {
  printer.printSymbolName(symbol);
}

/// Only a destination that is a tensor comes with a result.
static ParseResult parseDestination(OpAsmParser &parser, Type &init,
                                    Type &result) {
  if (parser.parseType(init))
    return failure();
  result = isa<TensorType>(init) ? init : nullptr;
  return success();
}

static void printDestination(OpAsmPrinter &printer, FusedGemmOp /*op*/,
                             Type init, Type /*result*/) {
  printer << init;
}

#define GET_OP_CLASSES
#include "diecast/Dialect/IR/Ops.cpp.inc"

void ParamOp::build(OpBuilder &builder, OperationState &state, StringRef symbol,
                    RankedTensorType type, ArrayRef<int64_t> channels) {
  auto &all = state.getOrAddProperties<Properties>();
  all.sym_name = builder.getStringAttr(symbol);
  all.type = TypeAttr::get(type);
  all.channels = builder.getDenseI64ArrayAttr(channels);
}

LogicalResult ParamOp::verify() {
  for (NamedAttribute attribute : (*this)->getDiscardableAttrs())
    if (isRetired(attribute.getName()))
      return verifyRetired(*this, attribute.getName());
  auto type = cast<RankedTensorType>(getType());
  for (int64_t axis : getChannels())
    if (axis < 0 || axis >= type.getRank())
      return emitOpError() << "has channel axis " << axis << ", but rank "
                           << type.getRank();
  int formats = llvm::count(ArrayRef{getStorageAttr(), getGatherAttr(),
                                     getReduceAttr(), getWireAttr()},
                            FormatAttr());
  if (formats != 0 && formats != 4)
    return emitOpError(
        "needs all of storage, gather, reduce and wire, or none");
  if (getStorage() && !hasPlainFloats(type))
    return emitOpError() << "gives formats to " << type
                         << ", which is not fp32, bf16 or fp16";
  return success();
}

StringAttr ParamOp::chooseSymbol(StringAttr name, const SymbolTable &symbols) {
  Operation *holder = symbols.lookup(name);
  // getTensorName takes one `#` off, so a name that ends in one needs another.
  if (name.getValue().ends_with('#') || (holder && !isa<ParamOp>(holder)))
    return StringAttr::get(name.getContext(), name.getValue() + "#");
  return name;
}

StringAttr ParamOp::getTensorName(StringAttr symbol) {
  StringRef name = symbol.getValue();
  return name.consume_back("#") ? StringAttr::get(symbol.getContext(), name)
                                : symbol;
}

Encoding ParamOp::getEncoding(FormatAttr format) {
  return Encoding::get(cast<RankedTensorType>(getType()).getShape().vec(),
                       format.getValue(), getChannels().vec());
}

void UseOp::build(OpBuilder &builder, OperationState &state, Value source,
                  int64_t id, Kind kind, Type compute, Type output,
                  IntegerAttr weight) {
  build(builder, state, source.getType(), source, id, kind, compute, output,
        weight, /*module=*/nullptr, /*unit=*/nullptr, /*channels=*/nullptr,
        /*rules=*/nullptr);
}

LogicalResult UseOp::verify() {
  if (!isa<BlockArgument>(getSource()))
    return emitOpError("must use a function's argument");
  for (Type type : {getCompute(), getOutput()})
    if (hasPlainFloats(getType())
            ? !isa<FloatType>(type) || !hasPlainFloats(type)
            : type != getElementTypeOrSelf(getType()))
      return emitOpError() << "cannot give " << getType() << " the dtype "
                           << type;
  return success();
}

LogicalResult CastOp::verify() {
  if (getSource().getType().getShape() != getType().getShape())
    return emitOpError("must keep the parameter's shape");
  if (!getUnit() && !(*this)->getParentOfType<UnitOp>())
    return emitOpError("must lie in a diecast.unit, or name its unit");
  return success();
}

OpFoldResult RoundOp::fold(FoldAdaptor /*adaptor*/) {
  if (getSource().getType() == getType())
    return getSource();
  // A widening is exact, so rounding from before it is the same rounding.
  auto widening = getSource().getDefiningOp<RoundOp>();
  if (!widening || !getElementTypeOrSelf(widening).isF32())
    return {};
  if (widening.getSource().getType() == getType())
    return widening.getSource();
  getSourceMutable().assign(widening.getSource());
  return getResult();
}

LogicalResult EncodeOp::verify() {
  StoredType source = getSource().getType();
  if (source.getShape() != getType().getShape() ||
      source.getShard() != getType().getShard())
    return emitOpError("may change only the format");
  return DiecastDialect::verifyStoredUses(getResult());
}

LogicalResult GatherStartOp::verify() {
  SmallVector<Operation *> users(getToken().getUsers());
  if (users.size() == 2 && isa<ReleaseOp>(users[0]))
    std::swap(users[0], users[1]);
  if (users.size() != 2 || !isa<GatherWaitOp>(users[0]) ||
      !isa<ReleaseOp>(users[1]) ||
      users[0]->getBlock() != users[1]->getBlock() ||
      !users[0]->isBeforeInBlock(users[1]))
    return emitOpError("needs one wait and then one release, in one block");
  for (Operation *reader : users[0]->getUsers()) {
    Operation *step = users[1]->getBlock()->findAncestorOpInBlock(*reader);
    if (!step || !step->isBeforeInBlock(users[1]))
      return reader->emitOpError()
             << "reads group '" << getGroup() << "' after its release";
  }
  return success();
}

LogicalResult GatherWaitOp::verify() {
  auto start = getToken().getDefiningOp<GatherStartOp>();
  auto isWholeOf = [](Type whole, Type shard) {
    return cast<StoredType>(whole).getEncoding() ==
           cast<StoredType>(shard).getEncoding();
  };
  if (!start ||
      !llvm::equal(getResultTypes(), start->getOperandTypes(), isWholeOf))
    return emitOpError("must give the whole of each shard of a gather_start");
  for (Value result : getResults())
    if (failed(DiecastDialect::verifyStoredUses(result)))
      return failure();
  return success();
}

LogicalResult ScalesOp::verify() {
  const ScaleLayout *layout = ScaleLayout::find(getLayout());
  if (!layout) {
    InFlightDiagnostic error = emitOpError("needs one of the layouts");
    for (const ScaleLayout &known : ScaleLayout::getAll())
      error << " '" << StringRef(known.name) << "'";
    return error << ", found '" << getLayout() << "'";
  }
  std::optional<PaddedScales> scales =
      layout->arrange(getSource().getType().getEncoding());
  if (!scales)
    return emitOpError("needs a matrix or a stack of matrices in mxfp8");
  std::vector<int64_t> shape = scales->getShape();
  if (getType().getShape() != ArrayRef(shape))
    return emitOpError() << "must give " << getType().clone(shape);
  return success();
}

LogicalResult ReduceStartOp::verify() {
  if (getGradients().empty() || getParameters().size() != getGradients().size())
    return emitOpError("needs one gradient for each of its parameters");
  if (!llvm::all_equal(llvm::map_range(getOperandTypes(), getDType)))
    return emitOpError("needs gradients of one dtype");
  if (!getToken().hasOneUse() || !isa<ReduceWaitOp>(*getToken().user_begin()))
    return emitOpError("needs one wait");
  return success();
}

LogicalResult ReduceWaitOp::verify() {
  auto start = getToken().getDefiningOp<ReduceStartOp>();
  auto isShardOf = [](Type type, Type gradient) {
    auto shard = cast<StoredType>(type);
    return shard.getShape() == cast<ShapedType>(gradient).getShape() &&
           shard.getShard() != shard.getShape().empty() &&
           isPlainFloat(shard.getEncoding().format.element);
  };
  if (!start ||
      !llvm::equal(getResultTypes(), start->getOperandTypes(), isShardOf))
    return emitOpError("must give a shard of each gradient of a reduce_start, "
                       "in fp32, bf16 or fp16");
  return success();
}

LogicalResult PickOp::verify() {
  ArrayRef<int64_t> stack = getStack().getType().getShape();
  if (!getStack().getType().hasStaticShape() ||
      getType().getShape().drop_front() != stack.drop_front() ||
      failed(verifyCompatibleShape(getType().getShape().take_front(),
                                   getNumbers().getType().getShape())))
    return emitOpError(
        "must give one matrix of a static stack for each number");
  return success();
}

LogicalResult PickOp::reifyResultShapes(OpBuilder &builder,
                                        ReifiedRankedShapedTypeDims &shapes) {
  shapes = {getAsIndexOpFoldResult(getContext(), getType().getShape())};
  if (getType().isDynamicDim(0))
    shapes[0][0] =
        builder.createOrFold<tensor::DimOp>(getLoc(), getNumbers(), 0);
  return success();
}

LogicalResult LookupOp::verify() {
  ArrayRef<int64_t> table = getTable().getType().getShape();
  if (table.size() != 2)
    return emitOpError("needs a table of rank 2");
  SmallVector<int64_t> shape(getIndices().getType().getShape());
  shape.push_back(table[1]);
  if (failed(verifyCompatibleShape(shape, getType().getShape())))
    return emitOpError("must give one row for each index");
  return success();
}

LogicalResult MatmulOp::verify() {
  ArrayRef<int64_t> lhs = getLhs().getType().getShape();
  ArrayRef<int64_t> rhs = getRhs().getType().getShape();
  if (getElementTypeOrSelf(getLhs()) != getElementTypeOrSelf(getRhs()))
    return emitOpError("needs operands of one dtype");
  if (rhs.size() < 2 || lhs.size() + 1 < rhs.size())
    return emitOpError("has an operand of too low a rank");
  SmallVector<int64_t> result(lhs.drop_back());
  result.push_back(rhs.take_back(2)[1 - getAxis()]);
  SmallVector<int64_t> expected(lhs.take_front(rhs.size() - 2));
  expected.append({lhs.back(), result.back()});
  if (getAxis())
    std::swap(expected.back(), expected[expected.size() - 2]);
  if (failed(verifyCompatibleShape(expected, rhs)) ||
      failed(verifyCompatibleShape(result, getType().getShape())))
    return emitOpError("has shapes that do not multiply");
  return success();
}

LogicalResult TransposedMatmulOp::verify() {
  ArrayRef<int64_t> result = getType().getShape();
  ArrayRef<int64_t> lhs = getLhs().getType().getShape();
  if (result.size() < 2 || lhs.size() != result.size())
    return emitOpError("needs matrices, or batches of them, of one rank");
  SmallVector<int64_t> expected(result);
  expected.end()[-2] = lhs.end()[-2];
  bool fits =
      succeeded(verifyCompatibleShape(expected, getRhs().getType().getShape()));
  expected.back() = result.end()[-2];
  if (!fits || failed(verifyCompatibleShape(expected, lhs)))
    return emitOpError("has shapes that do not multiply");
  return success();
}

LogicalResult AttentionOp::verify() {
  SmallVector<Value> tensors{getQuery(), getKey(), getValue(), getResult()};
  if (getMask())
    tensors.push_back(getMask());
  if (getLayouts().size() != tensors.size())
    return emitOpError("needs a layout for each of its ")
           << tensors.size() << " tensors";
  for (auto [tensor, layout, axes] : llvm::zip(
           tensors, getLayouts().getAsValueRange<StringAttr>(), attentionAxes))
    if (!axes.allows(layout) ||
        std::ssize(layout) != cast<ShapedType>(tensor.getType()).getRank())
      return emitOpError("cannot lay out ")
             << tensor.getType() << " as '" << layout << "'";
  if (!getCausal() && (getShift() || getWindow()))
    return emitOpError("must be causal to have a shift or a window");
  return success();
}

LogicalResult UpdateOp::verify() {
  SmallVector<int64_t> shape(getPart().getType().getShape());
  if (getAxis() >= shape.size())
    return emitOpError("has no axis ") << getAxis();
  shape[getAxis()] = ShapedType::kDynamic;
  if (failed(verifyCompatibleShape(shape, getType().getShape())))
    return emitOpError("needs a part that spans the state's other axes");
  return success();
}
