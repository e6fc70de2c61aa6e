// Chooses how threads run a dispatch's function, and what they do on failure.

#include "ToGPU/Dispatch/Dispatch.h"

#include "Kernels.h"
#include "ToGPU/Emit/KernelABI.h"
#include "diecast/Dialect/Analysis/Program.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace diecast;
using namespace diecast::dispatch;

static Value getStatus(Kernel &kernel) {
  return kernel.function.getArguments().take_back(2).front();
}

static Value getStep(Kernel &kernel) {
  return kernel.function.getArguments().back();
}

/// Marks an assertion whose failure another one has recorded.
constexpr StringLiteral recordedNote = "diecast.recorded";

/// Compares the run's first failure with the first that `step` can have.
static Value compareFailure(ImplicitLocOpBuilder &b, Kernel &kernel,
                            arith::CmpIPredicate predicate, Value step) {
  Value failure = LLVM::LoadOp::create(b, b.getI64Type(), getStatus(kernel),
                                       /*alignment=*/8, /*isVolatile=*/true);
  return arith::CmpIOp::create(b, predicate, failure,
                               encodeFailure(b, step, 0));
}

/// Whether an earlier step has failed. All threads agree on it.
static Value hasFailedBefore(ImplicitLocOpBuilder &b, Kernel &kernel) {
  return compareFailure(b, kernel, arith::CmpIPredicate::ult, getStep(kernel));
}

void dispatch::leaveAfterFailure(ImplicitLocOpBuilder &b, Kernel &kernel) {
  Value next = arith::AddIOp::create(b, getStep(kernel),
                                     arith::ConstantIntOp::create(b, 1, 64));
  Value isClean = compareFailure(b, kernel, arith::CmpIPredicate::uge, next);
  cf::AssertOp::create(b, isClean, "")->setAttr(recordedNote, b.getUnitAttr());
}

bool dispatch::hasAssertion(Operation *op) {
  return op->walk([](cf::AssertOp) { return WalkResult::interrupt(); })
      .wasInterrupted();
}

/// Only a branch can leave several loops at once.
static void flattenInside(scf::ExecuteRegionOp region) {
  ConversionTarget target(*region.getContext());
  target.markUnknownOpDynamicallyLegal([&](Operation *op) {
    return op == region || op->getNumRegions() == 0 ||
           !isa<scf::SCFDialect>(op->getDialect());
  });
  RewritePatternSet patterns(region.getContext());
  populateSCFToControlFlowConversionPatterns(patterns);
  // Every scf op on buffers has a pattern.
  (void)applyPartialConversion(region, target, std::move(patterns));
}

SmallVector<Value>
dispatch::emitGuarded(ImplicitLocOpBuilder &b, Kernel &kernel,
                      ValueRange fallback,
                      function_ref<SmallVector<Value>()> body) {
  auto region = scf::ExecuteRegionOp::create(b, fallback.getTypes());
  OpBuilder::InsertionGuard guard(b);
  b.createBlock(&region.getRegion());
  scf::YieldOp::create(b, body());
  SmallVector<cf::AssertOp> checks;
  region.walk([&](cf::AssertOp check) { checks.push_back(check); });
  flattenInside(region);
  for (cf::AssertOp check : checks) {
    StringAttr message =
        check->hasAttr(recordedNote) ? nullptr : check.getMsgAttr();
    branchOnFailure(b, check);
    if (message) {
      recordFailure(b, *kernel.target, getStatus(kernel), getStep(kernel),
                    std::ssize(kernel.failures));
      kernel.failures.push_back(message);
    }
    scf::YieldOp::create(b, fallback);
  }
  return region.getResults();
}

/// Steps go on after a failure, so what they read must have been written.
static SmallVector<linalg::LinalgOp> clearDestinations(ImplicitLocOpBuilder &b,
                                                       Kernel &kernel) {
  SmallVector<linalg::LinalgOp> fills;
  for (Value destination : kernel.destinations) {
    Value zero = arith::ConstantOp::create(
        b, b.getZeroAttr(getElementTypeOrSelf(destination)));
    fills.push_back(linalg::FillOp::create(b, zero, destination));
  }
  return fills;
}

static SmallVector<Operation *> listOps(Kernel &kernel) {
  return llvm::to_vector(
      llvm::make_pointer_range(kernel.function.front().without_terminator()));
}

/// A kernel that is not loop nests alone runs on a single block.
static LogicalResult lowerWhole(Kernel &kernel) {
  func::FuncOp function = kernel.function;
  ImplicitLocOpBuilder b(function.getLoc(), function.getBody());
  if (hasAssertion(function))
    clearDestinations(b, kernel);
  kernel.isInLockstep = true;
  if (failed(placeTemporaries(kernel)))
    return failure();
  runInLockstep(kernel);
  SmallVector<Operation *> ops = listOps(kernel);
  b.setInsertionPoint(function.front().getTerminator());
  kernel.blocks = arith::ConstantIndexOp::create(b, 1);
  emitGuarded(b, kernel, {}, [&] {
    for (Operation *op : ops)
      op->moveBefore(b.getBlock(), b.getBlock()->end());
    return SmallVector<Value>();
  });
  return success();
}

/// The accesses that the earlier assertion guards must not be made.
static void skipAfterFailure(Kernel &kernel) {
  SmallVector<Operation *> ops = listOps(kernel);
  ImplicitLocOpBuilder b(kernel.function.getLoc(),
                         kernel.function.front().getTerminator());
  auto choice =
      scf::IfOp::create(b, hasFailedBefore(b, kernel), /*withElseRegion=*/true);
  for (Operation *op : ops)
    op->moveBefore(choice.elseYield());
  b.setInsertionPoint(choice.thenYield());
  for (linalg::LinalgOp fill : clearDestinations(b, kernel))
    spreadNests(kernel, {{Nest{fill}}});
}

/// Bufferisation builds some results apart and then copies them, which would
/// keep a splat, for one, from being a loop nest.
static void buildInPlace(Value destination) {
  auto copy = destination.hasOneUse()
                  ? dyn_cast<linalg::CopyOp>(*destination.user_begin())
                  : nullptr;
  if (!copy || copy->getBlock() != destination.getParentBlock())
    return;
  auto alloc = copy.getInputs()[0].getDefiningOp<memref::AllocOp>();
  if (!alloc || alloc.getType() != destination.getType())
    return;
  copy.erase();
  alloc.replaceAllUsesWith(destination);
  alloc.erase();
}

FailureOr<Kernel> dispatch::lowerToThreads(const emit::TargetInfo &target,
                                           func::FuncOp function,
                                           unsigned numResults,
                                           bool followsCheck) {
  Kernel kernel{.target = &target, .function = function};
  SmallVector<BlockArgument> buffers =
      llvm::filter_to_vector(function.getArguments(), [](Value argument) {
        return isa<MemRefType>(argument.getType());
      });
  llvm::append_range(kernel.destinations,
                     ArrayRef(buffers).take_back(numResults));
  Builder b(function);
  function.front().addArguments(
      {LLVM::LLVMPointerType::get(b.getContext()), b.getI64Type()},
      {function.getLoc(), function.getLoc()});

  llvm::for_each(kernel.destinations, buildInPlace);
  std::optional<Nests> nests = findNests(function);
  if (!nests || !canSpread(*nests)) {
    if (failed(lowerWhole(kernel)))
      return failure();
  } else {
    kernel.blocks = spreadNests(kernel, *nests);
  }
  // A loop might never end on the zeros that a failure leaves.
  if (followsCheck || kernel.isInLockstep)
    skipAfterFailure(kernel);
  updateSignature(function);
  return kernel;
}
