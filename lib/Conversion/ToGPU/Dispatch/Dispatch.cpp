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

/// Whether an earlier step has failed. All threads agree on it.
static Value hasFailedBefore(ImplicitLocOpBuilder &b, Kernel &kernel) {
  Value failure = LLVM::LoadOp::create(b, b.getI64Type(), getStatus(kernel),
                                       /*alignment=*/8, /*isVolatile=*/true);
  return arith::CmpIOp::create(b, arith::CmpIPredicate::ult, failure,
                               encodeFailure(b, getStep(kernel), 0));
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
    int64_t position = kernel.failures.size();
    kernel.failures.push_back(check.getMsgAttr());
    branchOnFailure(b, check);
    recordFailure(b, *kernel.target, getStatus(kernel), getStep(kernel),
                  position);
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

/// A kernel that is not loop nests alone runs on a single thread.
static LogicalResult lowerWhole(Kernel &kernel) {
  func::FuncOp function = kernel.function;
  ImplicitLocOpBuilder b(function.getLoc(), function.getBody());
  if (hasAssertion(function))
    clearDestinations(b, kernel);
  if (failed(placeTemporaries(kernel)))
    return failure();
  function.walk([](linalg::LinalgOp op) { lowerToLoops(op); });
  SmallVector<Operation *> ops = listOps(kernel);
  b.setInsertionPoint(function.front().getTerminator());
  kernel.blocks = arith::ConstantIndexOp::create(b, 1);
  emitGuarded(b, kernel, {}, [&] {
    for (Operation *op : ops)
      if (!isa<memref::AllocaOp>(op))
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
    if (!isa<memref::AllocaOp>(op))
      op->moveBefore(choice.elseYield());
  b.setInsertionPoint(choice.thenYield());
  for (linalg::LinalgOp fill : clearDestinations(b, kernel))
    if (kernel.threads == 1)
      lowerToLoops(fill);
    else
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
    kernel.threads = nestThreads;
  }
  // One thread's loops might never end on the zeros that a failure leaves.
  if (followsCheck || kernel.threads == 1)
    skipAfterFailure(kernel);
  updateSignature(function);
  return kernel;
}
