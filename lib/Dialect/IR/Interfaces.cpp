// Implements Diecast's interfaces for its own ops and for upstream's.

#include "diecast/Dialect/IR/Interfaces.h"

#include "Models.h"
#include "diecast/Dialect/IR/Dialect.h"

using namespace mlir;
using namespace diecast;

#include "diecast/Dialect/IR/Interfaces.cpp.inc"

using Axis = StridedView::Axis;

static bool isCopy(linalg::LinalgOp op) {
  if (op.getNumDpsInputs() != 1 || op.getNumDpsInits() != 1 ||
      !op.hasPureTensorSemantics() || !op.isAllParallelLoops() ||
      !isa<RankedTensorType>(op->getOperand(0).getType()))
    return false;
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  if (!maps[0].isProjectedPermutation(/*allowZeroInResults=*/true) ||
      !maps[1].isPermutation())
    return false;
  // Between bf16 and f16, a cast is a widening and then a narrowing.
  Block &body = *op.getBlock();
  Value value = body.getArgument(0);
  for (Operation &scalar : body.without_terminator()) {
    bool isFirst = &scalar == &body.front();
    if (!(isa<arith::TruncFOp>(scalar) ||
          (isFirst && isa<arith::ExtFOp>(scalar))) ||
        scalar.getOperand(0) != value || !hasPlainFloats(value.getType()) ||
        !hasPlainFloats(scalar.getResult(0).getType()))
      return false;
    value = scalar.getResult(0);
  }
  return body.getTerminator()->getOperand(0) == value;
}

namespace {

/// For every structured op of linalg, since a copy can be named or generic.
struct CopyModel : ViewOpInterface::FallbackModel<CopyModel> {
  static bool isView(Operation *op) {
    return isCopy(cast<linalg::LinalgOp>(op));
  }

  static std::optional<StridedView> applyTo(Operation *op,
                                            const StridedView &source) {
    SmallVector<Axis> loops = *getLoopAxes(op->getOpOperand(0), source.axes);
    AffineMap result = cast<linalg::LinalgOp>(op).getIndexingMapsArray()[1];
    StridedView view{source.offset, {}};
    for (unsigned axis : llvm::seq(result.getNumResults()))
      view.axes.push_back(loops[result.getDimPosition(axis)]);
    return view;
  }

  static bool keepsElements(Operation *op) {
    auto copy = cast<linalg::LinalgOp>(op);
    return copy.getIndexingMapsArray()[0].getNumResults() == copy.getNumLoops();
  }

  static void updateDType(Operation *op) {
    Block &body = *cast<linalg::LinalgOp>(op).getBlock();
    body.getTerminator()->setOperand(0, body.getArgument(0));
    while (Operation *conversion = body.getTerminator()->getPrevNode())
      conversion->erase();
    for (BlockArgument element : body.getArguments())
      element.setType(getElementTypeOrSelf(op->getResult(0)));
  }
};

struct CollapseModel
    : ViewOpInterface::ExternalModel<CollapseModel, tensor::CollapseShapeOp> {
  static std::optional<StridedView> applyTo(Operation *op,
                                            const StridedView &source) {
    StridedView view{source.offset, {}};
    for (ReassociationIndices &group :
         cast<tensor::CollapseShapeOp>(op).getReassociationIndices()) {
      std::optional<Axis> axis =
          mergeAxes(ArrayRef(source.axes).slice(group[0], group.size()));
      if (!axis)
        return std::nullopt;
      view.axes.push_back(*axis);
    }
    return view;
  }

  static bool keepsElements(Operation * /*op*/) { return true; }
};

struct ExpandModel
    : ViewOpInterface::ExternalModel<ExpandModel, tensor::ExpandShapeOp> {
  static std::optional<StridedView> applyTo(Operation *op,
                                            const StridedView &source) {
    auto expand = cast<tensor::ExpandShapeOp>(op);
    ArrayRef<int64_t> shape = expand.getResultType().getShape();
    StridedView view{source.offset, {}};
    for (auto [axis, group] :
         llvm::zip(source.axes, expand.getReassociationIndices())) {
      auto parts = splitAxis(axis, shape.slice(group[0], group.size()));
      if (!parts)
        return std::nullopt;
      view.axes.append(*parts);
    }
    // A scalar expands to axes of size 1.
    view.axes.resize(shape.size());
    return view;
  }

  static bool keepsElements(Operation * /*op*/) { return true; }
};

struct SliceModel
    : ViewOpInterface::ExternalModel<SliceModel, tensor::ExtractSliceOp> {
  /// Any other operand is an offset, a size or a stride that is not static.
  static bool isView(Operation *op) { return op->getNumOperands() == 1; }

  static std::optional<StridedView> applyTo(Operation *op,
                                            const StridedView &source) {
    auto slice = cast<tensor::ExtractSliceOp>(op);
    llvm::SmallBitVector dropped = slice.getDroppedDims();
    StridedView view{source.offset, {}};
    for (auto [index, axis] : llvm::enumerate(source.axes)) {
      int64_t size = slice.getStaticSize(index);
      int64_t stride = size == 1 ? 0 : slice.getStaticStride(index);
      view.offset += slice.getStaticOffset(index) * axis.stride;
      if (!dropped[index])
        view.axes.push_back({size, axis.stride * stride});
    }
    return view;
  }
};

struct TensorCastModel
    : ViewOpInterface::ExternalModel<TensorCastModel, tensor::CastOp> {
  static std::optional<StridedView> applyTo(Operation * /*op*/,
                                            const StridedView &source) {
    return source;
  }

  static bool keepsElements(Operation * /*op*/) { return true; }
};

struct RoundModel : ViewOpInterface::ExternalModel<RoundModel, RoundOp> {
  static bool isView(Operation *op) {
    return isa<TensorType>(op->getResult(0).getType());
  }

  static std::optional<StridedView> applyTo(Operation * /*op*/,
                                            const StridedView &source) {
    return source;
  }
};

/// A pick counts as a broadcast of the stack's first matrix.
struct PickModel : ViewOpInterface::ExternalModel<PickModel, PickOp> {
  static std::optional<StridedView> applyTo(Operation *op, StridedView view) {
    view.axes[0] = {cast<PickOp>(op).getType().getDimSize(0), 0};
    return view;
  }
};

/// The verifiers of Diecast's own ops say which formats they read.
template <typename Op>
struct StoredUserModel
    : StoredUserOpInterface::ExternalModel<StoredUserModel<Op>, Op> {};

} // namespace

template <typename... Ops> static void attachStoredUsers(MLIRContext &context) {
  (Ops::template attachInterface<StoredUserModel<Ops>>(context), ...);
}

void diecast::attachModels(MLIRContext &context) {
  context.loadDialect<linalg::LinalgDialect, tensor::TensorDialect>();
  for (RegisteredOperationName name : context.getRegisteredOperations())
    if (name.hasInterface<linalg::LinalgOp>())
      name.attachInterface<CopyModel>();
  tensor::CastOp::attachInterface<TensorCastModel>(context);
  tensor::CollapseShapeOp::attachInterface<CollapseModel>(context);
  tensor::ExpandShapeOp::attachInterface<ExpandModel>(context);
  tensor::ExtractSliceOp::attachInterface<SliceModel>(context);
  PickOp::attachInterface<PickModel>(context);
  RoundOp::attachInterface<RoundModel>(context);
  attachStoredUsers<CastOp, DecodeOp, EncodeOp, FusedGemmOp, GatherStartOp,
                    LaunchOp, LookupOp, ScalesOp>(context);
}
