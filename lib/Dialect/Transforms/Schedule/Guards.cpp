// Asserts what ops assume about sizes and indices.

#include "Schedule/Guards.h"

#include "diecast/Dialect/IR/Dialect.h"
#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace diecast;

using Predicate = arith::CmpIPredicate;

namespace {

/// Emits the assertions of one op, just before it.
class Guard : public ImplicitLocOpBuilder {
public:
  explicit Guard(Operation *op) : ImplicitLocOpBuilder(op->getLoc(), op) {}

  void check(linalg::LinalgOp op) {
    if (!op.hasDynamicShape() && op.hasOnlyProjectedPermutations())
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

  void check(FusedGemmOp op) {
    if (!op.getExperts())
      return;
    Value rows = constant(1);
    for (int64_t axis : llvm::seq(op.getType().getRank() - 1))
      rows = createOrFold<arith::MulIOp>(rows, dim(op.getInput(), axis));
    requireEqual(dim(op.getExperts(), 0), rows);
  }

  /// A loop's result is allocated like its initial value.
  void check(scf::ForOp op) {
    setInsertionPoint(op.getBody()->getTerminator());
    for (auto [next, init] : llvm::zip(op.getYieldedValues(), op.getInitArgs()))
      if (auto type = dyn_cast<RankedTensorType>(init.getType()))
        for (int64_t axis : llvm::seq(type.getRank()))
          requireEqual(dim(next, axis), dim(init, axis));
  }

  void check(tensor::DimOp op) {
    require(
        isBelow(op.getIndex(), constant(op.getSource().getType().getRank())),
        "a tensor has no such axis");
  }

  void check(tensor::EmptyOp op) {
    for (Value size : op.getDynamicSizes())
      requireSize(size);
  }

  void check(tensor::CastOp op) {
    for (int64_t axis : llvm::seq(op.getType().getRank()))
      requireExtent(op, axis, dim(op.getSource(), axis));
  }

  void check(tensor::ExpandShapeOp op) {
    SmallVector<OpFoldResult> sizes = op.getMixedOutputShape();
    for (auto [axis, group] : llvm::enumerate(op.getReassociationIndices())) {
      Value product = constant(1);
      for (int64_t part : group) {
        requireSize(sizes[part]);
        product = createOrFold<arith::MulIOp>(product, toValue(sizes[part]));
      }
      require(compare(Predicate::eq, product, dim(op.getSrc(), axis)),
              "a reshape changes the number of elements");
    }
  }

  void check(tensor::ConcatOp op) {
    for (int64_t axis : llvm::seq(op.getRank())) {
      Value extent = dim(op.getInputs().front(), axis);
      for (Value input : op.getInputs().drop_front())
        if (axis == static_cast<int64_t>(op.getDim()))
          extent = createOrFold<arith::AddIOp>(extent, dim(input, axis));
        else
          requireEqual(dim(input, axis), extent);
      requireExtent(op, axis, extent);
    }
  }

  void check(tensor::ExtractSliceOp op) { checkSlice(op, op.getSource()); }

  void check(tensor::InsertSliceOp op) {
    checkSlice(op, op.getDest());
    for (OpFoldResult stride : op.getMixedStrides())
      require(compare(Predicate::ne, toValue(stride), constant(0)),
              "a slice that is written has a stride of 0");
    llvm::SmallBitVector dropped = op.getDroppedDims();
    int64_t axis = 0;
    for (auto [index, size] : llvm::enumerate(op.getMixedSizes()))
      if (!dropped[index])
        requireEqual(dim(op.getSource(), axis++), toValue(size));
  }

  void check(tensor::PadOp op) {
    for (auto [axis, low, high] :
         llvm::enumerate(op.getMixedLowPad(), op.getMixedHighPad())) {
      Value extent = dim(op.getSource(), axis);
      for (OpFoldResult width : {low, high}) {
        requireSize(width);
        extent = createOrFold<arith::AddIOp>(extent, toValue(width));
      }
      requireExtent(op, axis, extent);
    }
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

  void requireSize(OpFoldResult size) {
    if (auto value = dyn_cast<Value>(size);
        value && value.getDefiningOp<tensor::DimOp>())
      return;
    require(compare(Predicate::sge, toValue(size), constant(0)),
            "a size or a padding is negative");
  }

  void requireEqual(Value lhs, Value rhs) {
    require(compare(Predicate::eq, lhs, rhs),
            "tensors that must have the same size differ");
  }

  void checkIndices(Value tensor, ValueRange indices) {
    for (auto [axis, index] : llvm::enumerate(indices))
      require(isBelow(index, dim(tensor, axis)), "an index is out of range");
  }

  /// The lowest and highest values of an index, if no loop is empty.
  std::array<Value, 2> getBounds(AffineExpr index, ArrayRef<Value> sizes) {
    if (auto loop = dyn_cast<AffineDimExpr>(index))
      return {constant(0), createOrFold<arith::SubIOp>(
                               sizes[loop.getPosition()], constant(1))};
    if (auto number = dyn_cast<AffineConstantExpr>(index))
      return {constant(number.getValue()), constant(number.getValue())};
    auto binary = cast<AffineBinaryOpExpr>(index);
    auto [low, high] = getBounds(binary.getLHS(), sizes);
    auto [otherLow, otherHigh] = getBounds(binary.getRHS(), sizes);
    if (index.getKind() == AffineExprKind::Add)
      return {createOrFold<arith::AddIOp>(low, otherLow),
              createOrFold<arith::AddIOp>(high, otherHigh)};
    // In all the others, the second operand is a constant.
    if (index.getKind() == AffineExprKind::Mod) {
      Value last = createOrFold<arith::SubIOp>(otherLow, constant(1));
      return {constant(0), createOrFold<arith::SelectOp>(
                               compare(Predicate::slt, low, constant(0)), last,
                               createOrFold<arith::MinSIOp>(high, last))};
    }
    AffineExpr scale = getAffineBinaryOpExpr(
        index.getKind(), getAffineDimExpr(0), binary.getRHS());
    low = affine::expandAffineExpr(*this, getLoc(), scale, low, {});
    high = affine::expandAffineExpr(*this, getLoc(), scale, high, {});
    return {createOrFold<arith::MinSIOp>(low, high),
            createOrFold<arith::MaxSIOp>(low, high)};
  }

  void checkIndexExpression(AffineExpr index, ArrayRef<Value> sizes,
                            Value extent) {
    auto [low, high] = getBounds(index, sizes);
    Value fits = createOrFold<arith::AndIOp>(isBelow(low, extent),
                                             isBelow(high, extent));
    for (Value size : sizes)
      fits = createOrFold<arith::OrIOp>(
          fits, compare(Predicate::eq, size, constant(0)));
    require(fits, "a tensor is too small for the op that reads it");
  }

  /// A result's type may claim a size that its operands do not give it.
  void requireExtent(Value result, int64_t axis, Value extent) {
    int64_t size = cast<ShapedType>(result.getType()).getDimSize(axis);
    if (ShapedType::isStatic(size))
      requireEqual(extent, constant(size));
  }

  void checkSlice(OffsetSizeAndStrideOpInterface op, Value whole) {
    for (auto [axis, offset, size, stride] : llvm::enumerate(
             op.getMixedOffsets(), op.getMixedSizes(), op.getMixedStrides())) {
      requireSize(size);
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
        .Case<linalg::LinalgOp, linalg::SoftmaxOp, FusedGemmOp, scf::ForOp,
              tensor::DimOp, tensor::EmptyOp, tensor::CastOp,
              tensor::ExpandShapeOp, tensor::ConcatOp, tensor::ExtractSliceOp,
              tensor::InsertSliceOp, tensor::PadOp, tensor::ExtractOp,
              tensor::InsertOp>([&](auto typed) { guard.check(typed); })
        .Case<arith::DivSIOp, arith::RemSIOp, arith::FloorDivSIOp,
              arith::CeilDivSIOp>([&](auto) { guard.checkDivision(op, true); })
        .Case<arith::DivUIOp, arith::RemUIOp, arith::CeilDivUIOp>(
            [&](auto) { guard.checkDivision(op, false); });
  });
}
