// Rewrites a fused GEMM as a cast and linalg, for a host with its own products.

#include "diecast/Conversion/ExternalModels.h"

#include "ToLinalg/Planes.h"
#include "diecast/Conversion/Passes.h"
#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/Analysis/Program.h"
#include "diecast/Dialect/IR/GemmWindow.h"

using namespace mlir;
using namespace diecast;

namespace diecast {
#define GEN_PASS_DEF_DECOMPOSEPASS
#include "diecast/Conversion/Passes.h.inc"
} // namespace diecast

static Value reshape(ImplicitLocOpBuilder &b, Value tensor,
                     ArrayRef<int64_t> shape) {
  auto type = cast<RankedTensorType>(tensor.getType());
  if (type.getShape() == shape)
    return tensor;
  auto groupAll = [](size_t rank) {
    return SmallVector<ReassociationIndices>(
        rank > 0, llvm::to_vector<2>(llvm::seq<int64_t>(rank)));
  };
  if (type.getRank() > 1)
    tensor =
        tensor::CollapseShapeOp::create(b, tensor, groupAll(type.getRank()));
  return tensor::ExpandShapeOp::create(
      b, type.clone(shape), tensor,
      groupAll(type.getRank() ? shape.size() : 0));
}

/// The window as a matrix, or that of every expert as a stack.
static Value castWindow(ImplicitLocOpBuilder &b, FusedGemmOp op) {
  const Encoding &encoding = op.getWeight().getType().getEncoding();
  // The kernels multiply by the codes, and apply their scales in fp32.
  Type element = encoding.format.isScaled() ? b.getF32Type() : op.getCompute();
  Value wide =
      CastOp::create(b, RankedTensorType::get(encoding.shape, element),
                     op.getWeight(), Kind::Weight, /*use=*/nullptr,
                     /*unit=*/b.getStringAttr(""),
                     b.getStringAttr("the host decomposed its product"),
                     /*channels=*/nullptr);
  WeightWindow window = getWindow(op);
  WeightMatrix matrix = *WeightMatrix::get(encoding, window);
  SmallVector<int64_t> offsets{window.firstRow, window.firstColumn};
  SmallVector<int64_t> sizes{window.getNumRows(), window.getNumColumns()};
  if (window.isStack) {
    offsets.insert(offsets.begin(), 0);
    sizes.insert(sizes.begin(), encoding.getNumRows());
  } else {
    wide = reshape(b, wide, {matrix.rows, matrix.columns});
  }
  return b.createOrFold<tensor::ExtractSliceOp>(
      wide, getAsIndexOpFoldResult(b.getContext(), offsets),
      getAsIndexOpFoldResult(b.getContext(), sizes),
      SmallVector<OpFoldResult>(sizes.size(), b.getIndexAttr(1)));
}

/// The element of `stack` for the row that the enclosing product is at. Its
/// loops are the rows' axes, then n and k.
static Value readExpert(ImplicitLocOpBuilder &b, FusedGemmOp op, Value stack,
                        ValueRange rowExtents) {
  SmallVector<Value> loops = getPosition(b, std::ssize(rowExtents) + 2);
  Value row = arith::ConstantIndexOp::create(b, 0);
  for (auto [position, extent] : llvm::zip(loops, rowExtents))
    row = b.createOrFold<arith::AddIOp>(
        b.createOrFold<arith::MulIOp>(row, extent), position);
  Value number = readElement(b, op.getExperts(), row);
  Value count = arith::ConstantIntOp::create(
      b, cast<ShapedType>(stack.getType()).getDimSize(0), 64);
  cf::AssertOp::create(
      b, arith::CmpIOp::create(b, arith::CmpIPredicate::ult, number, count),
      "an expert's number is outside its stack");
  Value expert = arith::IndexCastOp::create(b, b.getIndexType(), number);
  Value n = loops.end()[-2], k = loops.back();
  return readElement(b, stack,
                     {expert, op.getAxis() ? n : k, op.getAxis() ? k : n});
}

static Value widen(ImplicitLocOpBuilder &b, Value value) {
  return b.createOrFold<arith::ExtFOp>(b.getF32Type(), value);
}

static Value multiply(ImplicitLocOpBuilder &b, FusedGemmOp op) {
  unsigned rank = op.getType().getRank();
  AffineMap loops = b.getMultiDimIdentityMap(rank + 1);
  SmallVector<Value> inputs{convert(b, op.getInput(), op.getCompute())};
  SmallVector<AffineMap> maps{loops.dropResult(rank - 1)};
  Value weight = castWindow(b, op);
  SmallVector<Value> rowExtents;
  if (op.getExperts()) {
    for (unsigned axis : llvm::seq(rank - 1))
      rowExtents.push_back(b.createOrFold<tensor::DimOp>(op.getInput(), axis));
  } else {
    inputs.push_back(weight);
    maps.push_back(op.getAxis() ? loops.getSubMap({rank - 1, rank})
                                : loops.getSubMap({rank, rank - 1}));
  }
  maps.push_back(loops.dropResult(rank));
  SmallVector<utils::IteratorType> iterators(rank,
                                             utils::IteratorType::parallel);
  iterators.push_back(utils::IteratorType::reduction);
  Value zeros =
      createZeros(b, createEmptyLike(b, op.getInit(), b.getF32Type()));
  auto step = [&](OpBuilder &nested, Location location, ValueRange elements) {
    ImplicitLocOpBuilder in(location, nested);
    Value input = widen(in, elements[0]);
    Value factor =
        widen(in, op.getExperts() ? readExpert(in, op, weight, rowExtents)
                                  : elements[1]);
    Value product = arith::MulFOp::create(in, input, factor);
    Value sum = arith::AddFOp::create(in, elements.back(), product);
    linalg::YieldOp::create(in, sum);
  };
  return linalg::GenericOp::create(b, zeros.getType(), inputs, zeros, maps,
                                   iterators, step)
      .getResult(0);
}

static Value decompose(ImplicitLocOpBuilder &b, FusedGemmOp op) {
  Value sum = multiply(b, op);
  if (Value bias = op.getBias()) {
    AffineMap each = b.getMultiDimIdentityMap(op.getType().getRank());
    sum = fillElements(b, createEmptyLike(b, sum, b.getF32Type()), {sum, bias},
                       {each, each.getMinorSubMap(1)},
                       [](ImplicitLocOpBuilder &in, ValueRange terms) -> Value {
                         return arith::AddFOp::create(in, terms[0],
                                                      widen(in, terms[1]));
                       });
  }
  return convert(b, convert(b, sum, op.getOutput()),
                 op.getType().getElementType());
}

namespace {

struct Decomposition
    : linalg::AggregatedOpInterface::ExternalModel<Decomposition, FusedGemmOp> {
  FailureOr<SmallVector<Value>> decomposeOperation(Operation *op,
                                                   OpBuilder &builder) const {
    if (op->getNumResults() == 0)
      return op->emitOpError("is on memrefs; decompose it before bufferising");
    ImplicitLocOpBuilder b(op->getLoc(), builder);
    b.setInsertionPoint(op);
    return SmallVector<Value>{decompose(b, cast<FusedGemmOp>(op))};
  }
};

struct DecomposePass : diecast::impl::DecomposePassBase<DecomposePass> {
  void runOnOperation() override {
    auto entries =
        requireStage(getOperation(), getArgument(), {"diecast-fuse"});
    if (failed(forEachEntry(entries, run)))
      signalPassFailure();
  }

  static LogicalResult run(func::FuncOp entry) {
    IRRewriter rewriter(entry.getContext());
    WalkResult result = entry.walk([&](FusedGemmOp op) -> WalkResult {
      auto values = Decomposition().decomposeOperation(op, rewriter);
      if (succeeded(values))
        rewriter.replaceOp(op, *values);
      return LogicalResult(values);
    });
    simplifyDimsAndEraseDead(entry);
    return failure(result.wasInterrupted());
  }
};

} // namespace

void diecast::registerDecomposition(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, DiecastDialect *) {
    context->loadDialect<cf::ControlFlowDialect>();
    FusedGemmOp::attachInterface<Decomposition>(*context);
  });
}
