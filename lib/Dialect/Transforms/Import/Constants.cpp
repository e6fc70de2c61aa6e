// Weights that a front end wrote into the IR as constants.

#include "diecast/Dialect/Transforms/Import/Constants.h"

#include "diecast/Dialect/Analysis/Contraction.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace diecast;

/// A resource's data can be left out of a file, or be cut short.
static bool hasAllValues(Attribute value) {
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

void diecast::liftConstants(func::FuncOp entry) {
  for (unsigned argument : llvm::seq(entry.getNumArguments()))
    if (getParameterName(entry, argument))
      return;
  SetVector<arith::ConstantOp> weights;
  entry.walk([&](linalg::LinalgOp op) {
    if (!isContraction(op))
      return;
    for (Value operand : op.getDpsInputs())
      if (auto constant =
              getViewRoot(operand).getDefiningOp<arith::ConstantOp>();
          constant && hasAllValues(constant.getValue()))
        weights.insert(constant);
  });

  Builder builder(entry);
  llvm::StringSet<> taken = findTakenNames(entry->getParentOfType<ModuleOp>());
  int64_t number = 0;
  for (arith::ConstantOp constant : weights) {
    std::string name = "const" + std::to_string(number++);
    while (taken.contains(name))
      name = "const" + std::to_string(number++);
    DictionaryAttr attributes = builder.getDictionaryAttr(
        {{annotation::param, builder.getStringAttr(name)},
         {annotation::value, constant.getValue()}});
    // Only a function without a body can refuse an argument.
    (void)entry.insertArgument(entry.getNumArguments(), constant.getType(),
                               attributes, constant.getLoc());
    constant.replaceAllUsesWith(Value(entry.getArguments().back()));
    constant.erase();
  }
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
  return !parameter.isBuffer ||
                 StringRef(parameter.names.front()).starts_with("const")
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

bool diecast::haveSameValues(Attribute first, Attribute second) {
  if (first == second)
    return true;
  // Two resources, or a resource and a dense attribute, may hold equal bytes.
  auto a = dyn_cast_if_present<ElementsAttr>(first);
  auto b = dyn_cast_if_present<ElementsAttr>(second);
  return a && b && a.getType() == b.getType() && hasAllValues(a) &&
         hasAllValues(b) && getBytes(a) == getBytes(b);
}
