// Weights that a front end wrote into the IR as constants.

#include "diecast/Dialect/Transforms/Import/Constants.h"

#include "Import/Positions.h"
#include "diecast/Dialect/Analysis/Consumers.h"
#include "diecast/Dialect/Analysis/Contraction.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "diecast/Dialect/Transforms/Import/Fp8Parameters.h"
#include "diecast/Numerics/Tensor.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace diecast;

bool diecast::hasAllValues(Attribute value) {
  auto resource = dyn_cast<DenseResourceElementsAttr>(value);
  if (!resource)
    return isa<DenseElementsAttr>(value);
  ShapedType type = resource.getType();
  return std::ssize(resource.getData()) ==
         type.getNumElements() * ((type.getElementTypeBitWidth() + 7) / 8);
}

/// The names and aliases that the module's parameters and buffers have so far.
static llvm::StringSet<> findTakenNames(ModuleOp module) {
  llvm::StringSet<> names;
  for (ParamOp op : module.getOps<ParamOp>())
    names.insert(op.getTensorName().getValue());
  for (func::FuncOp entry : getEntries(module))
    for (unsigned index : llvm::seq(entry.getNumArguments()))
      names.insert_range(getParameterNames(entry, index));
  return names;
}

bool diecast::isLiftedName(StringRef name) {
  StringRef stem = name.rtrim("0123456789");
  return stem != name && llvm::is_contained({"const", "table", "bias"}, stem);
}

/// Whether an argument is a parameter or buffer that was no constant.
static bool hasNamedArguments(func::FuncOp entry) {
  return llvm::any_of(llvm::seq(entry.getNumArguments()), [&](unsigned index) {
    return getParameterName(entry, index) &&
           !(entry.getArgAttr(index, annotation::param) &&
             entry.getArgAttr(index, annotation::value));
  });
}

bool diecast::declaresAllParameters(func::FuncOp entry) {
  return entry->getParentOp()->hasAttr(annotation::modules) &&
         hasNamedArguments(entry);
}

bool diecast::seesArguments(func::FuncOp entry, Operation *op) {
  return op->getParentWithTrait<OpTrait::IsIsolatedFromAbove>() == entry;
}

bool diecast::isStorable(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && tensor.hasStaticShape() && !tensor.getEncoding() &&
         (hasPlainFloats(type) || getFp8Type(type));
}

ElementsAttr diecast::getLiftableData(func::FuncOp entry, Value value) {
  auto op = value.getDefiningOp<arith::ConstantOp>();
  return op && isStorable(op.getType()) && hasAllValues(op.getValue()) &&
                 seesArguments(entry, op)
             ? cast<ElementsAttr>(op.getValue())
             : nullptr;
}

BlockArgument diecast::addParameter(func::FuncOp entry, StringRef name,
                                    Type type, ElementsAttr data,
                                    Location location) {
  NamedAttrList attributes;
  attributes.append(annotation::param,
                    StringAttr::get(entry.getContext(), name));
  if (data)
    attributes.append(annotation::value, data);
  // Only a function without a body can refuse an argument.
  (void)entry.insertArgument(entry.getNumArguments(), type,
                             attributes.getDictionary(entry.getContext()),
                             location);
  return entry.getArguments().back();
}

/// Numbers `constants` in their order, and returns their arguments.
static SmallVector<BlockArgument> lift(func::FuncOp entry, StringRef stem,
                                       const SetVector<Value> &constants) {
  if (constants.empty())
    return {};
  llvm::StringSet<> taken = findTakenNames(entry->getParentOfType<ModuleOp>());
  for (unsigned index : llvm::seq(entry.getNumArguments()))
    taken.insert_range(getParameterNames(entry, index));
  SmallVector<BlockArgument> arguments;
  int64_t number = 0;
  for (Value constant : constants) {
    std::string name;
    do
      name = (stem + Twine(number++)).str();
    while (taken.contains(name));
    arguments.push_back(addParameter(entry, name, constant.getType(),
                                     getLiftableData(entry, constant),
                                     constant.getLoc()));
    constant.replaceAllUsesWith(arguments.back());
    constant.getDefiningOp()->erase();
  }
  return arguments;
}

void diecast::liftFp8Constants(func::FuncOp entry) {
  SetVector<Value> constants;
  entry.walk([&](Operation *op) {
    for (Value operand : op->getOperands())
      if (getFp8Type(operand.getType()) && getLiftableData(entry, operand))
        constants.insert(operand);
  });
  lift(entry, "const", constants);
}

/// Whether `value` is a constant that can be lifted, and is not one number.
static bool hasTrainedValues(func::FuncOp entry, Value value) {
  ElementsAttr data = getLiftableData(entry, value);
  return data && !isa<SplatElementsAttr>(data);
}

static void liftWeights(func::FuncOp entry) {
  // Beside named weights, a splat is a sum or a mean that is spelt as a
  // product.
  bool takesSplats = !hasNamedArguments(entry);
  SetVector<Value> weights;
  entry.walk([&](linalg::LinalgOp op) {
    if (!isContraction(op) || llvm::any_of(op.getDpsInputs(), viewsParameter))
      return;
    for (Value operand : op.getDpsInputs())
      if (Value root = getViewRoot(operand);
          takesSplats ? !!getLiftableData(entry, root)
                      : hasTrainedValues(entry, root))
        weights.insert(root);
  });
  SmallVector<bool> isBuffer =
      llvm::map_to_vector(weights, multipliesPositions);
  for (auto [argument, buffer] :
       llvm::zip(lift(entry, "const", weights), isBuffer))
    if (unsigned index = argument.getArgNumber(); buffer)
      entry.setArgAttr(index, annotation::buffer,
                       entry.removeArgAttr(index, annotation::param));
}

static void liftTables(func::FuncOp entry) {
  SetVector<Value> tables;
  entry.walk([&](tensor::ExtractOp op) {
    Value root = getViewRoot(op.getTensor());
    if (looksUpRows(op) && hasTrainedValues(entry, root))
      tables.insert(root);
  });
  tables.remove_if([&](Value table) {
    return staysExact("", table, getLiftableData(entry, table));
  });
  lift(entry, "table", tables);
}

/// The tensor that an elementwise op begins by adding to `sum`, if any.
static Value findAddend(OpOperand &sum) {
  auto op = dyn_cast<linalg::LinalgOp>(sum.getOwner());
  if (!op || !op.isAllParallelLoops() || !op.isDpsInput(&sum))
    return {};
  for (Operation *user : op.getMatchingBlockArgument(&sum).getUsers()) {
    if (isa<arith::ExtFOp>(user) && user->hasOneUse())
      user = *user->user_begin();
    if (!isa<arith::AddFOp>(user))
      continue;
    for (OpOperand *other : op.getDpsInputOperands())
      for (Value term : user->getOperands())
        if (other != &sum &&
            skipWidening(term) == op.getMatchingBlockArgument(other))
          return other->get();
  }
  return {};
}

/// How many output features a contraction has, or 0 if it has no weight.
static int64_t countFeatures(linalg::LinalgOp op) {
  OpOperand &weight = op->getOpOperand(viewsParameter(op->getOperand(1)));
  std::optional<StridedView> view = getLoopView(weight);
  if (!view || !viewsParameter(weight.get()))
    return 0;
  int64_t count = 1;
  for (auto [axis, kind] : llvm::zip(view->axes, op.getIteratorTypesArray()))
    if (axis.stride != 0 && kind == utils::IteratorType::parallel)
      count *= axis.size;
  return count;
}

static void liftBiases(func::FuncOp entry) {
  SetVector<Value> biases;
  entry.walk([&](linalg::LinalgOp op) {
    if (!isContraction(op))
      return;
    for (OpOperand *sum : findConsumers(op->getResult(0))) {
      Value addend = findAddend(*sum);
      if (!addend || !hasTrainedValues(entry, getViewRoot(addend)))
        continue;
      // One that also varies with the row is a table of positions, or a mask.
      std::optional<StridedView> view = getStridedView(addend);
      int64_t count = 1;
      for (StridedView::Axis axis : view.value_or(StridedView()).axes)
        count *= axis.stride == 0 ? 1 : axis.size;
      if (view && count <= countFeatures(op))
        biases.insert(getViewRoot(addend));
    }
  });
  lift(entry, "bias", biases);
}

void diecast::liftConstants(func::FuncOp entry) {
  if (declaresAllParameters(entry))
    return;
  liftWeights(entry);
  liftTables(entry);
  liftBiases(entry);
}

ElementsAttr diecast::getConstantValue(const Parameter &parameter) {
  auto entry = cast<func::FuncOp>(parameter.argument.getOwner()->getParentOp());
  auto value = entry.getArgAttrOfType<ElementsAttr>(
      parameter.argument.getArgNumber(), annotation::value);
  ParamOp op = parameter.op;
  return value && value.getType() == op.getType() &&
                 (parameter.isBuffer || hasPlainFloats(op.getType())) &&
                 hasAllValues(value)
             ? value
             : nullptr;
}

ElementsAttr diecast::getLiftedValue(const Parameter &parameter) {
  // Any other buffer with values is an argument in the front end's IR.
  return !parameter.isBuffer || isLiftedName(parameter.names.front())
             ? getConstantValue(parameter)
             : nullptr;
}

std::string diecast::getBytes(ElementsAttr value) {
  auto dense = dyn_cast<DenseElementsAttr>(value);
  // MLIR packs these into bits.
  if (dense && dense.getElementType().isInteger(1))
    return {dense.value_begin<bool>(), dense.value_end<bool>()};
  ArrayRef<char> data = dense
                            ? dense.getRawData()
                            : cast<DenseResourceElementsAttr>(value).getData();
  std::string bytes;
  for (int64_t left = dense && dense.isSplat() ? value.size() : 1; left > 0;
       --left)
    bytes.append(data.begin(), data.end());
  return bytes;
}

std::vector<float> diecast::getFloats(ElementsAttr value) {
  std::optional<DType> type = getFp8Type(value.getType());
  std::vector<float> values(value.size());
  loadFloats(type ? *type : *getDType(value.getType()), getBytes(value).data(),
             values);
  return values;
}

ElementsAttr diecast::getFloatsAttr(ShapedType type, ArrayRef<float> values) {
  std::vector<char> bytes(countBytes(*getDType(type), std::ssize(values)));
  storeFloats(values, *getDType(type), bytes.data());
  return DenseElementsAttr::getFromRawBuffer(type, bytes);
}

bool diecast::haveSameValues(Attribute first, Attribute second) {
  if (first == second)
    return true;
  // Two resources, or a resource and a dense attribute, may hold equal bytes.
  auto a = dyn_cast_if_present<ElementsAttr>(first);
  auto b = dyn_cast_if_present<ElementsAttr>(second);
  return a && b && a.getType() == b.getType() && hasAllValues(a) &&
         hasAllValues(b) && getBytes(a) == getBytes(b);
}
