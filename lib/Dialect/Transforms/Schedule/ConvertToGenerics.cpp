// Rewrites data movement and named ops as generics.

#include "Schedule/EntryPass.h"

#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/IR/Dialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace diecast;

namespace diecast {
#define GEN_PASS_DEF_CONVERTTOGENERICSPASS
#include "diecast/Dialect/Transforms/Passes.h.inc"
} // namespace diecast

/// Replaces `op` by a generic that computes each element from its position.
static void replaceByGather(
    Operation *op,
    function_ref<Value(ImplicitLocOpBuilder &, ArrayRef<Value>)> element) {
  OpBuilder builder(op);
  Value result = op->getResult(0);
  ReifiedRankedShapedTypeDims shapes;
  auto type = cast<RankedTensorType>(result.getType());
  // Slices, pads and concatenations can always tell their shapes.
  (void)reifyResultShapes(builder, op, shapes);
  Value empty = tensor::EmptyOp::create(builder, op->getLoc(), shapes[0],
                                        type.getElementType());
  auto generic = createElementwise(
      builder, op->getLoc(), {}, empty, [&](OpBuilder &nested, ValueRange) {
        ImplicitLocOpBuilder b(op->getLoc(), nested);
        SmallVector<Value> position;
        for (int64_t axis : llvm::seq(type.getRank()))
          position.push_back(linalg::IndexOp::create(b, axis));
        return element(b, position);
      });
  result.replaceAllUsesWith(castTensor(builder, generic.getResult(0), type));
  op->erase();
}

static Value toValue(ImplicitLocOpBuilder &b, OpFoldResult size) {
  return getValueOrCreateConstantIndexOp(b, b.getLoc(), size);
}

/// Evaluates only the side that `condition` picks.
static Value
createChoice(ImplicitLocOpBuilder &b, Value condition,
             function_ref<Value(ImplicitLocOpBuilder &)> whenTrue,
             function_ref<Value(ImplicitLocOpBuilder &)> whenFalse) {
  auto yield = [](function_ref<Value(ImplicitLocOpBuilder &)> side) {
    return [side](OpBuilder &nested, Location loc) {
      ImplicitLocOpBuilder inner(loc, nested);
      scf::YieldOp::create(inner, side(inner));
    };
  };
  return scf::IfOp::create(b, condition, yield(whenTrue), yield(whenFalse))
      .getResult(0);
}

/// The element at `position` of a tensor that holds `part` in `window`, and
/// elsewhere what `rest` gives. `dropped` marks the axes that `part` lacks.
static Value readWindow(ImplicitLocOpBuilder &b, ArrayRef<Value> position,
                        Value part, ArrayRef<Range> window,
                        const llvm::SmallBitVector &dropped,
                        function_ref<Value(ImplicitLocOpBuilder &)> rest) {
  Value inside = arith::ConstantIntOp::create(b, 1, 1);
  SmallVector<Value> indices;
  for (auto [axis, range] : llvm::enumerate(window)) {
    Value stride = toValue(b, range.stride);
    Value distance =
        b.createOrFold<arith::SubIOp>(position[axis], toValue(b, range.offset));
    Value index = b.createOrFold<arith::DivSIOp>(distance, stride);
    Value inRange = b.createOrFold<arith::CmpIOp>(
        arith::CmpIPredicate::ult, index, toValue(b, range.size));
    Value onStride = b.createOrFold<arith::CmpIOp>(
        arith::CmpIPredicate::eq, b.createOrFold<arith::MulIOp>(index, stride),
        distance);
    inside = b.createOrFold<arith::AndIOp>(
        inside, b.createOrFold<arith::AndIOp>(inRange, onStride));
    if (!dropped[axis])
      indices.push_back(index);
  }
  auto read = [&](ImplicitLocOpBuilder &inner) {
    return tensor::ExtractOp::create(inner, part, indices);
  };
  return createChoice(b, inside, read, rest);
}

static void toGather(tensor::ExtractSliceOp op) {
  replaceByGather(op, [&](ImplicitLocOpBuilder &b, ArrayRef<Value> position) {
    llvm::SmallBitVector dropped = op.getDroppedDims();
    SmallVector<Value> indices;
    for (auto [axis, offset, stride] :
         llvm::enumerate(op.getMixedOffsets(), op.getMixedStrides())) {
      indices.push_back(toValue(b, offset));
      if (!dropped[axis])
        indices.back() = b.createOrFold<arith::AddIOp>(
            indices.back(), b.createOrFold<arith::MulIOp>(
                                position.consume_front(), toValue(b, stride)));
    }
    return tensor::ExtractOp::create(b, op.getSource(), indices);
  });
}

static void toGather(tensor::InsertSliceOp op) {
  replaceByGather(op, [&](ImplicitLocOpBuilder &b, ArrayRef<Value> position) {
    SmallVector<Range> window;
    for (auto [offset, size, stride] : llvm::zip(
             op.getMixedOffsets(), op.getMixedSizes(), op.getMixedStrides()))
      window.push_back({offset, size, stride});
    return readWindow(b, position, op.getSource(), window, op.getDroppedDims(),
                      [&](ImplicitLocOpBuilder &inner) {
                        return tensor::ExtractOp::create(inner, op.getDest(),
                                                         position);
                      });
  });
}

static void toGather(tensor::PadOp op) {
  OpBuilder builder(op);
  SmallVector<Range> window;
  for (auto [offset, size] :
       llvm::zip(op.getMixedLowPad(),
                 tensor::getMixedSizes(builder, op.getLoc(), op.getSource())))
    window.push_back({offset, size, builder.getIndexAttr(1)});
  replaceByGather(op, [&](ImplicitLocOpBuilder &b, ArrayRef<Value> position) {
    return readWindow(
        b, position, op.getSource(), window,
        llvm::SmallBitVector(window.size()), [&](ImplicitLocOpBuilder &inner) {
          IRMapping values;
          values.map(op.getBody()->getArguments(), position);
          for (Operation &step : op.getBody()->without_terminator())
            inner.clone(step, values);
          return values.lookupOrDefault(op.getBody()->back().getOperand(0));
        });
  });
}

/// Reads from `parts`, which start at `starts` along `axis`, by bisection.
static Value readParts(ImplicitLocOpBuilder &b, ArrayRef<Value> position,
                       int64_t axis, ValueRange parts, ArrayRef<Value> starts) {
  if (parts.size() == 1) {
    SmallVector<Value> indices(position);
    indices[axis] = b.createOrFold<arith::SubIOp>(position[axis], starts[0]);
    return tensor::ExtractOp::create(b, parts[0], indices);
  }
  size_t half = parts.size() / 2;
  return createChoice(
      b,
      arith::CmpIOp::create(b, arith::CmpIPredicate::slt, position[axis],
                            starts[half]),
      [&](ImplicitLocOpBuilder &inner) {
        return readParts(inner, position, axis, parts.take_front(half), starts);
      },
      [&](ImplicitLocOpBuilder &inner) {
        return readParts(inner, position, axis, parts.drop_front(half),
                         starts.drop_front(half));
      });
}

static void toGather(tensor::ConcatOp op) {
  ImplicitLocOpBuilder outer(op.getLoc(), op);
  SmallVector<Value> starts{arith::ConstantIndexOp::create(outer, 0)};
  for (Value part : op.getInputs().drop_back())
    starts.push_back(outer.createOrFold<arith::AddIOp>(
        starts.back(), outer.createOrFold<tensor::DimOp>(part, op.getDim())));
  replaceByGather(op, [&](ImplicitLocOpBuilder &b, ArrayRef<Value> position) {
    return readParts(b, position, op.getDim(), op.getInputs(), starts);
  });
}

/// A narrow softmax runs in fp32 and rounds once, as PyTorch's does.
static void decompose(linalg::SoftmaxOp op) {
  OpBuilder builder(op);
  Value result = op->getResult(0);
  Type element = getElementTypeOrSelf(result);
  if (hasPlainFloats(element)) {
    Value input = convert(builder, op.getInput(), builder.getF32Type());
    op->setOperands({input, createEmptyLike(builder, op.getOutput(),
                                            builder.getF32Type())});
  }
  Value decomposed = op.decomposeOperation(builder)->front();
  decomposed = castTensor(builder, convert(builder, decomposed, element),
                          result.getType());
  result.replaceAllUsesWith(decomposed);
  op.erase();
}

/// Gives defined values to a destination whose values are read, so that every
/// run gives the same bits.
static void defineValues(tensor::EmptyOp empty) {
  Value zeros;
  for (OpOperand &use : llvm::make_early_inc_range(empty->getUses())) {
    if (isOverwritten(use) || isa<tensor::DimOp>(use.getOwner()))
      continue;
    OpBuilder builder(empty);
    if (!zeros)
      zeros = createZeros(builder, builder.clone(*empty)->getResult(0));
    use.set(zeros);
  }
}

namespace {

struct ConvertToGenericsPass
    : EntryPass<
          diecast::impl::ConvertToGenericsPassBase<ConvertToGenericsPass>> {
  LogicalResult run(func::FuncOp entry) override {
    entry.walk(decompose);
    for (Operation &op : llvm::make_early_inc_range(entry.front()))
      TypeSwitch<Operation *>(&op)
          .Case<tensor::ExtractSliceOp, tensor::InsertSliceOp, tensor::PadOp,
                tensor::ConcatOp>([](auto typed) { toGather(typed); });
    convertElementwiseToGenerics(entry);
    entry.walk([](linalg::LinalgOp op) {
      if (!isa<linalg::FillOp>(op))
        generalize(op);
    });
    entry.walk(defineValues);
    return success();
  }
};

} // namespace
