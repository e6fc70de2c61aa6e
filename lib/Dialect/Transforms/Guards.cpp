// Asserts what ops assume about sizes and indices.

#include "Dialect/Transforms/ScheduleSteps.h"

#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

using namespace mlir;
using namespace diecast;

using Predicate = arith::CmpIPredicate;

namespace {

/// Emits the assertions of one op, just before it.
class Guard : public ImplicitLocOpBuilder {
public:
  explicit Guard(Operation *op) : ImplicitLocOpBuilder(op->getLoc(), op) {}

  void check(linalg::LinalgOp op) {
    if (!op.hasDynamicShape())
      return;
    SmallVector<Value> sizes;
    for (Range range : op.createLoopRanges(*this, getLoc()))
      sizes.push_back(toValue(range.size));
    for (OpOperand &operand : op->getOpOperands())
      for (auto [axis, index] :
           llvm::enumerate(op.getMatchingIndexingMap(&operand).getResults())) {
        Value extent = dim(operand.get(), axis);
        if (auto loop = dyn_cast<AffineDimExpr>(index))
          requireEqual(extent, sizes[loop.getPosition()]);
        else
          checkIndexExpression(index, sizes, extent);
      }
  }

  void check(linalg::SoftmaxOp op) {
    for (int64_t axis : llvm::seq(op.getInputOperandRank()))
      requireEqual(dim(op.getInput(), axis), dim(op.getOutput(), axis));
  }

  void check(tensor::CastOp op) {
    for (auto [axis, size] : llvm::enumerate(op.getType().getShape()))
      if (ShapedType::isStatic(size))
        requireEqual(dim(op.getSource(), axis), constant(size));
  }

  void check(tensor::ExpandShapeOp op) {
    SmallVector<OpFoldResult> sizes = op.getMixedOutputShape();
    for (auto [axis, group] : llvm::enumerate(op.getReassociationIndices())) {
      Value product = constant(1);
      for (int64_t part : group) {
        require(compare(Predicate::sge, toValue(sizes[part]), constant(0)),
                "a reshape has a negative size");
        product = createOrFold<arith::MulIOp>(product, toValue(sizes[part]));
      }
      require(compare(Predicate::eq, product, dim(op.getSrc(), axis)),
              "a reshape changes the number of elements");
    }
  }

  void check(tensor::ConcatOp op) {
    for (Value input : op.getInputs())
      for (int64_t axis : llvm::seq(op.getRank()))
        if (axis != static_cast<int64_t>(op.getDim()))
          requireEqual(dim(input, axis), dim(op.getResult(), axis));
  }

  void check(tensor::ExtractSliceOp op) { checkSlice(op, op.getSource()); }

  void check(tensor::InsertSliceOp op) {
    checkSlice(op, op.getDest());
    llvm::SmallBitVector dropped = op.getDroppedDims();
    int64_t axis = 0;
    for (auto [index, size] : llvm::enumerate(op.getMixedSizes()))
      if (!dropped[index])
        requireEqual(dim(op.getSource(), axis++), toValue(size));
  }

  void check(tensor::PadOp op) {
    for (auto sides : {op.getMixedLowPad(), op.getMixedHighPad()})
      for (OpFoldResult width : sides)
        require(compare(Predicate::sge, toValue(width), constant(0)),
                "a padding is negative");
  }

  void check(tensor::ExtractOp op) {
    checkIndices(op.getTensor(), op.getIndices());
  }

  void check(tensor::InsertOp op) {
    checkIndices(op.getDest(), op.getIndices());
  }

  /// Processors trap on both of these.
  void checkDivision(Operation *op, bool isSigned) {
    Value divisor = op->getOperand(1);
    Type type = divisor.getType();
    if (!type.isIntOrIndex())
      return;
    auto differs = [&](Value value, const APInt &bits) {
      return compare(
          Predicate::ne, value,
          arith::ConstantOp::create(*this, getIntegerAttr(type, bits)));
    };
    unsigned width = type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
    require(differs(divisor, APInt::getZero(width)),
            "an integer is divided by zero");
    if (isSigned)
      require(createOrFold<arith::OrIOp>(
                  differs(divisor, APInt::getAllOnes(width)),
                  differs(op->getOperand(0), APInt::getSignedMinValue(width))),
              "an integer division overflows");
  }

private:
  Value constant(int64_t value) {
    return arith::ConstantIndexOp::create(*this, value);
  }

  Value toValue(OpFoldResult size) {
    return getValueOrCreateConstantIndexOp(*this, getLoc(), size);
  }

  Value dim(Value tensor, int64_t axis) {
    return createOrFold<tensor::DimOp>(tensor, axis);
  }

  Value compare(Predicate predicate, Value lhs, Value rhs) {
    return createOrFold<arith::CmpIOp>(predicate, lhs, rhs);
  }

  Value isBelow(Value index, Value extent) {
    return createOrFold<arith::AndIOp>(
        compare(Predicate::sge, index, constant(0)),
        compare(Predicate::slt, index, extent));
  }

  void require(Value condition, StringRef failure) {
    if (!matchPattern(condition, m_One()))
      cf::AssertOp::create(*this, condition, failure);
  }

  void requireEqual(Value lhs, Value rhs) {
    require(compare(Predicate::eq, lhs, rhs),
            "tensors that must have the same size differ");
  }

  void checkIndices(Value tensor, ValueRange indices) {
    for (auto [axis, index] : llvm::enumerate(indices))
      require(isBelow(index, dim(tensor, axis)), "an index is out of range");
  }

  /// A linear index has its extremes where each loop is at one of its ends.
  void checkIndexExpression(AffineExpr index, ArrayRef<Value> sizes,
                            Value extent) {
    Value isEmpty = arith::ConstantIntOp::create(*this, 0, 1);
    SmallVector<Value> lowest;
    SmallVector<Value> highest;
    for (auto [loop, size] : llvm::enumerate(sizes)) {
      isEmpty = createOrFold<arith::OrIOp>(
          isEmpty, compare(Predicate::eq, size, constant(0)));
      AffineMap map = AffineMap::get(sizes.size(), 0, index);
      SmallVector<int64_t> point(sizes.size());
      int64_t atZero = map.compose(point)[0];
      point[loop] = 1;
      bool falls = map.compose(point)[0] < atZero;
      Value last = createOrFold<arith::SubIOp>(size, constant(1));
      lowest.push_back(falls ? last : constant(0));
      highest.push_back(falls ? constant(0) : last);
    }
    for (ArrayRef<Value> corner : {lowest, highest}) {
      Value value =
          affine::expandAffineExpr(*this, getLoc(), index, corner, {});
      require(createOrFold<arith::OrIOp>(isEmpty, isBelow(value, extent)),
              "a tensor is too small for the op that reads it");
    }
  }

  void checkSlice(OffsetSizeAndStrideOpInterface op, Value whole) {
    for (auto [axis, offset, size, stride] : llvm::enumerate(
             op.getMixedOffsets(), op.getMixedSizes(), op.getMixedStrides())) {
      Value extent = dim(whole, axis);
      Value steps = createOrFold<arith::SubIOp>(toValue(size), constant(1));
      Value last = createOrFold<arith::AddIOp>(
          toValue(offset), createOrFold<arith::MulIOp>(steps, toValue(stride)));
      Value fits = createOrFold<arith::AndIOp>(isBelow(toValue(offset), extent),
                                               isBelow(last, extent));
      std::optional<int64_t> known = getConstantIntValue(extent);
      require(createOrFold<arith::OrIOp>(
                  compare(Predicate::eq, toValue(size), constant(0)), fits),
              "a slice does not fit in axis " + std::to_string(axis) +
                  (known ? ", which has size " + std::to_string(*known) : ""));
    }
  }
};

} // namespace

void diecast::insertGuards(func::FuncOp entry) {
  entry.walk([](Operation *op) {
    Guard guard(op);
    TypeSwitch<Operation *>(op)
        .Case<linalg::LinalgOp, linalg::SoftmaxOp, tensor::CastOp,
              tensor::ExpandShapeOp, tensor::ConcatOp, tensor::ExtractSliceOp,
              tensor::InsertSliceOp, tensor::PadOp, tensor::ExtractOp,
              tensor::InsertOp>([&](auto typed) { guard.check(typed); })
        .Case<arith::DivSIOp, arith::RemSIOp, arith::FloorDivSIOp,
              arith::CeilDivSIOp>([&](auto) { guard.checkDivision(op, true); })
        .Case<arith::DivUIOp, arith::RemUIOp, arith::CeilDivUIOp>(
            [&](auto) { guard.checkDivision(op, false); });
  });
}
