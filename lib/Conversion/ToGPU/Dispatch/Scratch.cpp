// Finds room for a kernel's temporaries, since GPU code has no allocator.

#include "ToGPU/Dispatch/Dispatch.h"

#include "Kernels.h"
#include "diecast/Dialect/Analysis/Sizes.h"
#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"

#include <numeric>

using namespace mlir;
using namespace diecast;
using namespace diecast::dispatch;

/// A kernel can declare 48 KiB, and its reductions need a little of that.
constexpr int64_t mostSharedBytes = 32 << 10;
constexpr int64_t scratchAlignment = 16;

static Value copyToNew(ImplicitLocOpBuilder &b, Value source, Value like) {
  Value copy =
      memref::AllocOp::create(b, memref::getMixedSizes(b, b.getLoc(), like),
                              getElementTypeOrSelf(like));
  linalg::CopyOp::create(b, source, copy);
  return copy;
}

/// An allocation has one place, however often it runs, so a loop must not carry
/// it into the iteration that writes that place again. It carries a copy, made
/// once all the buffers that it might overwrite have been read.
static void carryCopies(LoopLikeOpInterface loop) {
  std::optional<MutableArrayRef<OpOperand>> yields =
      loop.getYieldedValuesMutable();
  if (!yields || yields->empty())
    return;
  ImplicitLocOpBuilder b(loop.getLoc(), yields->front().getOwner());
  SmallVector<std::pair<OpOperand *, Value>> staged;
  for (auto [yield, carried] : llvm::zip(*yields, loop.getRegionIterArgs()))
    if (isa<MemRefType>(carried.getType()) && yield.get() != carried)
      staged.emplace_back(
          &yield, copyToNew(b, yield.get(),
                            isa<scf::ForOp>(loop) ? carried : yield.get()));
  for (auto [yield, copy] : staged)
    yield->set(b.createOrFold<memref::CastOp>(yield->get().getType(),
                                              copyToNew(b, copy, copy)));
}

/// For the same reason, the iterations of an op whose body has buffers of its
/// own cannot run at once. They become plain loops.
static void takeTurns(linalg::LinalgOp op) {
  WalkResult result = op.getBlock()->walk([](Operation *nested) {
    return WalkResult(failure(
        isa<memref::AllocOp, memref::StoreOp, linalg::LinalgOp>(nested)));
  });
  if (result.wasInterrupted())
    lowerToLoops(op);
}

namespace {

/// Computes, at a kernel's start, what is known there about its sizes. A null
/// value stands for one that is not known.
class Forecast {
public:
  explicit Forecast(ImplicitLocOpBuilder &b) : b(b) {}

  /// The most that `size` can be where `user` runs.
  Value getMost(Value size, Operation *user) {
    if (Value most = getMost(size))
      return most;
    // A slice has passed an assertion that it fits.
    for (Operation *other : size.getUsers())
      if (auto slice = dyn_cast<memref::SubViewOp>(other);
          slice && DominanceInfo().properlyDominates(other, user))
        for (auto [axis, length, stride] :
             llvm::enumerate(slice.getMixedSizes(), slice.getMixedStrides()))
          if (length == OpFoldResult(size) && isOneInteger(stride))
            return getExtent(slice.getSource(), axis, /*isExact=*/false);
    return {};
  }

private:
  Value getMost(Value size) { return get(size, /*isExact=*/false); }

  template <typename Op> Value apply(Value lhs, Value rhs) {
    return lhs && rhs ? b.createOrFold<Op>(lhs, rhs) : Value();
  }

  bool isArgument(Value value) const {
    return isa<BlockArgument>(value) && value.getParentBlock() == b.getBlock();
  }

  Value get(OpFoldResult size, bool isExact) {
    auto value = dyn_cast<Value>(size);
    if (!value)
      return getValueOrCreateConstantIndexOp(b, b.getLoc(), size);
    if (auto found = known.find({value, isExact}); found != known.end())
      return found->second;
    Value result = isExact ? computeExactly(value) : computeMost(value);
    return known[{value, isExact}] = result;
  }

  Value computeExactly(Value value) {
    Operation *op = value.getDefiningOp();
    if (!op)
      return isArgument(value) ? value : Value();
    if (auto dim = dyn_cast<memref::DimOp>(op))
      return getExtent(dim, /*isExact=*/true);
    auto comparison = dyn_cast<arith::CmpIOp>(op);
    if (!isa<arith::ConstantIndexOp>(op) && !getSizeOp(op) &&
        (!comparison || comparison.getPredicate() > arith::CmpIPredicate::sge))
      return {};
    IRMapping operands;
    for (Value operand : op->getOperands()) {
      Value exact = get(operand, /*isExact=*/true);
      if (!exact)
        return {};
      operands.map(operand, exact);
    }
    return b.clone(*op, operands)->getResult(0);
  }

  Value computeMost(Value value) {
    if (Value exact = get(value, /*isExact=*/true))
      return exact;
    if (scf::ForOp loop = scf::getForInductionVarOwner(value))
      return getMost(loop.getUpperBound());
    if (auto dim = value.getDefiningOp<memref::DimOp>())
      return getExtent(dim, /*isExact=*/false);
    if (auto sum = value.getDefiningOp<arith::AddIOp>())
      return apply<arith::AddIOp>(getMost(sum.getLhs()), getMost(sum.getRhs()));
    if (auto least = value.getDefiningOp<arith::MinSIOp>()) {
      Value most = getMost(least.getRhs());
      return most ? most : getMost(least.getLhs());
    }
    auto rest = value.getDefiningOp<arith::SubIOp>();
    if (!rest)
      return {};
    scf::ForOp loop = scf::getForInductionVarOwner(rest.getRhs());
    return apply<arith::SubIOp>(
        getMost(rest.getLhs()),
        get(loop ? loop.getLowerBound() : rest.getRhs(), /*isExact=*/true));
  }

  Value getExtent(memref::DimOp dim, bool isExact) {
    std::optional<int64_t> axis = dim.getConstantIndex();
    auto rank = cast<MemRefType>(dim.getSource().getType()).getRank();
    if (!axis || *axis < 0 || *axis >= rank)
      return {};
    return getExtent(dim.getSource(), *axis, isExact);
  }

  Value getExtent(Value buffer, int64_t axis, bool isExact) {
    if (isArgument(buffer) ||
        !cast<MemRefType>(buffer.getType()).isDynamicDim(axis))
      return b.createOrFold<memref::DimOp>(buffer, axis);
    Operation *op = buffer.getDefiningOp();
    // An assertion keeps the shape of what a loop carries.
    if (auto loop = dyn_cast<scf::ForOp>(
            op ? op : buffer.getParentBlock()->getParentOp()))
      return getExtent((op ? loop.getTiedLoopInit(cast<OpResult>(buffer))
                           : loop.getTiedLoopInit(cast<BlockArgument>(buffer)))
                           ->get(),
                       axis, isExact);
    if (auto alloc = dyn_cast_if_present<memref::AllocOp>(op))
      return get(alloc.getMixedSizes()[axis], isExact);
    if (auto view = dyn_cast_if_present<memref::CastOp>(op))
      return getExtent(view.getSource(), axis, isExact);
    if (auto view = dyn_cast_if_present<memref::ExpandShapeOp>(op))
      return get(view.getMixedOutputShape()[axis], isExact);
    if (auto view = dyn_cast_if_present<memref::CollapseShapeOp>(op)) {
      Value product = arith::ConstantIndexOp::create(b, 1);
      ReassociationIndices parts = view.getReassociationIndices()[axis];
      for (int64_t part : parts)
        product = apply<arith::MulIOp>(product,
                                       getExtent(view.getSrc(), part, isExact));
      return product;
    }
    auto choice = dyn_cast_if_present<scf::IfOp>(op);
    if (!choice || isExact)
      return {};
    unsigned result = cast<OpResult>(buffer).getResultNumber();
    return apply<arith::MaxSIOp>(
        getExtent(choice.thenYield().getOperand(result), axis, isExact),
        getExtent(choice.elseYield().getOperand(result), axis, isExact));
  }

  ImplicitLocOpBuilder &b;
  DenseMap<std::pair<Value, unsigned>, Value> known;
};

} // namespace

int64_t dispatch::getStaticBytes(MemRefType type) {
  int64_t bytes = type.getElementType().isIndex()
                      ? 8
                      : llvm::divideCeil(type.getElementTypeBitWidth(), 8);
  for (int64_t size : type.getShape())
    bytes *= ShapedType::isStatic(size) ? size : 1;
  return bytes;
}

int64_t dispatch::getSafeAlignment(MemRefType type) {
  return std::gcd(getStaticBytes(type), scratchAlignment);
}

Value dispatch::createSharedArray(ImplicitLocOpBuilder &b, Kernel &kernel,
                                  MemRefType type, StringRef role,
                                  int64_t alignment) {
  type = MemRefType::Builder(type).setMemorySpace(
      b.getI64IntegerAttr(emit::sharedMemory));
  std::string name =
      (kernel.function.getName() + "_" + role + Twine(kernel.sharedArrays++))
          .str();
  // Unless it is stated, LLVM assumes a greater alignment than it declares.
  OpBuilder outside(kernel.function);
  memref::GlobalOp::create(outside, b.getLoc(), name,
                           b.getStringAttr("private"), type, b.getUnitAttr(),
                           /*constant=*/false, b.getI64IntegerAttr(alignment));
  return memref::GetGlobalOp::create(b, type, name);
}

/// The most bytes that `alloc` can ask for.
static FailureOr<Value> boundBytes(ImplicitLocOpBuilder &b, Forecast &forecast,
                                   memref::AllocOp alloc) {
  Value bytes =
      arith::ConstantIndexOp::create(b, getStaticBytes(alloc.getType()));
  for (Value size : alloc.getDynamicSizes()) {
    Value most = forecast.getMost(size, alloc);
    if (!most)
      return emitError(alloc.getLoc())
             << "cannot tell before a run how large this tensor gets, and a "
                "GPU cannot allocate it later; give it a size that follows "
                "from the inputs' dimensions, or use target cpu";
    // An assertion refuses a negative size only if the op runs.
    bytes = b.createOrFold<arith::MulIOp>(
        bytes, b.createOrFold<arith::MaxSIOp>(
                   most, arith::ConstantIndexOp::create(b, 0)));
  }
  return bytes;
}

LogicalResult dispatch::placeTemporaries(Kernel &kernel) {
  func::FuncOp function = kernel.function;
  function.walk(carryCopies);
  function.walk(takeTurns);
  RewritePatternSet patterns(function.getContext());
  populateAffineToStdConversionPatterns(patterns);
  walkAndApplyPatterns(function, std::move(patterns));
  SmallVector<std::pair<memref::AllocOp, Value>> allocs;
  function.walk([&](memref::AllocOp op) { allocs.emplace_back(op, Value()); });
  ImplicitLocOpBuilder b(function.getLoc(), function.getBody());
  Forecast forecast(b);
  for (auto &[alloc, bytes] : allocs) {
    FailureOr<Value> most = boundBytes(b, forecast, alloc);
    if (failed(most))
      return failure();
    bytes = *most;
  }

  int64_t sharedLeft = mostSharedBytes;
  Value scratch;
  Value end = arith::ConstantIndexOp::create(b, 0);
  Value alignment = arith::ConstantIndexOp::create(b, scratchAlignment);
  for (auto [alloc, bytes] : allocs) {
    MemRefType type = alloc.getType();
    if (int64_t size = llvm::alignTo(getStaticBytes(type), scratchAlignment);
        type.hasStaticShape() && size > 0 && size <= sharedLeft) {
      sharedLeft -= size;
      Value array = createSharedArray(b, kernel, type, "temporary",
                                      getSafeAlignment(type));
      alloc.replaceAllUsesWith(
          memref::MemorySpaceCastOp::create(b, type, array).getResult());
      continue;
    }
    if (!scratch)
      scratch = function.front().insertArgument(
          llvm::count_if(function.front().getArgumentTypes(),
                         llvm::IsaPred<MemRefType>),
          MemRefType::get(ShapedType::kDynamic, b.getI8Type()), b.getLoc());
    OpBuilder there(alloc);
    alloc.replaceAllUsesWith(memref::ViewOp::create(there, alloc.getLoc(), type,
                                                    scratch, end,
                                                    alloc.getDynamicSizes())
                                 .getResult());
    kernel.scratchBytes = end = b.createOrFold<arith::AddIOp>(
        end,
        b.createOrFold<arith::MulIOp>(
            b.createOrFold<arith::CeilDivSIOp>(bytes, alignment), alignment));
  }
  for (memref::AllocOp alloc : llvm::make_first_range(allocs))
    alloc.erase();
  return success();
}
