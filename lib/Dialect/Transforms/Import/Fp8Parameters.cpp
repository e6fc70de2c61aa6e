// Parameters that have an fp8 type in a front end's IR.

#include "diecast/Dialect/Transforms/Import/Fp8Parameters.h"

#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "diecast/Dialect/Transforms/Import/Constants.h"

using namespace mlir;
using namespace diecast;

/// It starts a `diecast.format` that comes from a type. One that comes from a
/// checkpoint is only a default.
constexpr StringLiteral typedPrefix = "typed ";

std::optional<DType> diecast::getFp8Type(Type type) {
  Type element = getElementTypeOrSelf(type);
  if (isa<Float8E4M3FNType>(element))
    return DType::E4M3;
  if (isa<Float8E5M2Type>(element))
    return DType::E5M2;
  if (isa<Float8E4M3FNUZType>(element))
    return DType::E4M3FNUZ;
  return std::nullopt;
}

std::optional<Format> diecast::getTypedFormat(func::FuncOp entry,
                                              unsigned argument) {
  auto format =
      entry.getArgAttrOfType<StringAttr>(argument, annotation::format);
  StringRef name = format ? format.getValue() : "";
  return name.consume_front(typedPrefix) ? Format::parse(name) : std::nullopt;
}

namespace {

/// Where a tensor's elements go while they are still in fp8.
struct Flow {
  void follow(Value value) {
    for (OpOperand &use : value.getUses()) {
      Operation *op = use.getOwner();
      auto loops = dyn_cast<linalg::LinalgOp>(op);
      if (auto widening = dyn_cast<arith::ExtFOp>(op)) {
        widenings.push_back(widening);
      } else if (feedsView(use)) {
        views.push_back(op);
        follow(op->getResult(0));
      } else if (isa<tensor::ExtractOp, tensor::ExtractSliceOp>(op)) {
        values.push_back(op->getResult(0));
        follow(values.back());
      } else if (loops && loops.isDpsInput(&use)) {
        values.push_back(loops.getMatchingBlockArgument(&use));
        follow(values.back());
      } else {
        others.push_back(&use);
      }
    }
  }

  /// Each of fp32, bf16 and fp16 holds every fp8 value.
  Type chooseWideType(MLIRContext *context) const {
    auto types = llvm::map_to_vector(
        widenings, [](arith::ExtFOp op) { return getElementTypeOrSelf(op); });
    return !types.empty() && llvm::all_equal(types) && hasPlainFloats(types[0])
               ? types[0]
               : Float32Type::get(context);
  }

  SmallVector<Operation *> views;
  SmallVector<Value> values;
  SmallVector<arith::ExtFOp> widenings;
  /// The readers that need fp8 itself.
  SmallVector<OpOperand *> others;
};

} // namespace

static void widen(func::FuncOp entry, BlockArgument argument) {
  Type narrow = getElementTypeOrSelf(argument);
  Flow flow;
  flow.follow(argument);
  Type wide = flow.chooseWideType(entry.getContext());
  for (OpOperand *use : flow.others) {
    OpBuilder builder(use->getOwner());
    use->set(arith::TruncFOp::create(builder, argument.getLoc(),
                                     use->get().getType(), use->get()));
  }
  setElementType(argument, wide);
  for (Value value : flow.values)
    setElementType(value, wide);
  for (Operation *view : flow.views)
    retypeView(view, view->getOperand(0));
  for (arith::ExtFOp op : flow.widenings) {
    if (getElementTypeOrSelf(op).isF64())
      continue;
    Value value = op.getIn();
    if (OpBuilder builder(op); value.getType() != op.getType()) {
      value =
          arith::TruncFOp::create(builder, op.getLoc(), op.getType(), value);
      copyAnnotations(op, value.getDefiningOp());
    }
    op.replaceAllUsesWith(value);
    op.erase();
  }

  unsigned index = argument.getArgNumber();
  if (auto data =
          entry.getArgAttrOfType<ElementsAttr>(index, annotation::value);
      data && getFp8Type(data.getType()) && hasAllValues(data) &&
      data.getShapedType().clone(wide) == argument.getType())
    entry.setArgAttr(
        index, annotation::value,
        getFloatsAttr(data.getShapedType().clone(wide), getFloats(data)));
  entry.setArgAttr(index, annotation::format,
                   StringAttr::get(entry.getContext(),
                                   typedPrefix + getName(*getFp8Type(narrow))));
}

void diecast::widenFp8Parameters(func::FuncOp entry) {
  liftFp8Constants(entry);
  for (BlockArgument argument : entry.getArguments()) {
    unsigned index = argument.getArgNumber();
    if (!getFp8Type(argument.getType()) || !isStorable(argument.getType()) ||
        entry.getArgAttr(index, annotation::input) ||
        entry.getArgAttr(index, annotation::state))
      continue;
    if (!getParameterName(entry, index))
      entry.setArgAttr(
          index, annotation::param,
          StringAttr::get(entry.getContext(), "arg" + Twine(index)));
    widen(entry, argument);
  }
  updateSignature(entry);
}
