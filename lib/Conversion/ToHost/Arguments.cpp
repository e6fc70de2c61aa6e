// Gives each form of a parameter its arguments, or its constants.

#include "ToHost/Entry.h"

#include "ToLinalg/EncodeConstant.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "diecast/Dialect/Transforms/Import/Constants.h"

#include <numeric>

using namespace mlir;

namespace diecast::host {

static Encoding getEncoding(Value stored) {
  return cast<StoredType>(stored.getType()).getEncoding();
}

/// A parameter that nothing reads keeps one form, so that the signature does
/// not depend on dead code.
static SmallVector<Value> findForms(Value argument) {
  SmallVector<Value> forms;
  for (Operation *user : argument.getUsers())
    if (auto encode = dyn_cast<EncodeOp>(user))
      forms.push_back(encode);
  llvm::sort(forms, [](Value a, Value b) {
    return a.getDefiningOp()->isBeforeInBlock(b.getDefiningOp());
  });
  if (forms.empty() ||
      !llvm::all_of(argument.getUsers(), llvm::IsaPred<EncodeOp>))
    forms.insert(forms.begin(), argument);
  return forms;
}

static void addConstants(Entry &entry, ParamOp op, ElementsAttr value,
                         Weight &weight) {
  weight.place = Weight::Place::Constant;
  weight.constants = encodeConstant(op, value, weight.encoding);
  auto b =
      ImplicitLocOpBuilder::atBlockBegin(op.getLoc(), &entry.function.front());
  for (DenseElementsAttr plane : weight.constants)
    weight.buffers.push_back(
        entry.isBufferized ? entry.symbols.getGlobal(b, weight.name, plane)
                           : arith::ConstantOp::create(b, plane).getResult());
}

static NamedAttrList describe(Builder &b, const Weight &weight, size_t plane) {
  NamedAttrList attributes;
  attributes.set(plane == codesPlane ? annotation::data : annotation::scales,
                 weight.name);
  if (plane == codesPlane)
    attributes.set(annotation::format,
                   b.getStringAttr(weight.encoding.format.getName()));
  return attributes;
}

/// They go after the argument `last`, which is then the last of them.
static void addPlanes(Entry &entry, Weight &weight, BlockArgument &last,
                      Attribute aliases) {
  Builder b(entry.function);
  if (entry.isCollective && !weight.isWhole())
    weight.place = Weight::Place::OwnShard;
  int64_t given =
      weight.place == Weight::Place::OwnShard ? 1 : weight.numShards;
  for (int64_t shard : llvm::seq(given))
    for (size_t plane : llvm::seq(weight.getNumPlanes())) {
      ShapedType type = weight.getShardType(b.getContext(), plane, shard);
      if (entry.isBufferized)
        type = MemRefType::get(type.getShape(), type.getElementType());
      NamedAttrList attributes = describe(b, weight, plane);
      if (given > 1)
        attributes.set(annotation::shard, b.getI64IntegerAttr(shard));
      if (aliases && plane == codesPlane)
        attributes.set(annotation::aliases, aliases);
      unsigned index = last.getArgNumber() + 1;
      // Only a function without a body can refuse an argument.
      std::ignore = entry.function.insertArgument(
          index, type, attributes.getDictionary(b.getContext()), last.getLoc());
      last = entry.function.getArgument(index);
      weight.buffers.push_back(last);
    }
}

void addArguments(Entry &entry, const Parameter &parameter) {
  ParamOp op = parameter.op;
  BlockArgument last = parameter.argument;
  ElementsAttr value = getLiftedValue(parameter);
  Attribute aliases =
      entry.function.getArgAttr(last.getArgNumber(), annotation::aliases);
  // Every rank has all of a constant, since each has the code.
  int64_t numShards =
      cast<StoredType>(last.getType()).getShard() && !value ? entry.ranks : 1;
  Encoding gathered = op.getEncoding(op.getGatherAttr());

  // A rank has the same rows of every form, and of the gradient.
  SmallVector<Value> forms = findForms(parameter.argument);
  if (auto *forward = llvm::find_if(
          forms, [&](Value form) { return getEncoding(form) == gathered; });
      forward != forms.end())
    std::rotate(forms.begin(), forward, forward + 1);
  int64_t rowStep = std::lcm(ShardLayout::getRowStep(getEncoding(last)),
                             ShardLayout::getRowStep(gathered));
  for (Value form : forms)
    rowStep = std::lcm(rowStep, ShardLayout::getRowStep(getEncoding(form)));

  for (Value form : forms) {
    auto weight = std::make_shared<Weight>(
        parameter.argument.use_empty() ? gathered : getEncoding(form), rowStep,
        numShards);
    bool isBackward = weight->encoding != gathered;
    weight->name =
        StringAttr::get(op.getContext(), op.getTensorName().getValue() +
                                             (isBackward ? ":backward" : ""));
    if (value)
      addConstants(entry, op, value, *weight);
    else
      addPlanes(entry, *weight, last, isBackward ? Attribute() : aliases);
    entry.weights[form] = weight;
    entry.weights.try_emplace(parameter.argument, weight);
  }
}

} // namespace diecast::host
