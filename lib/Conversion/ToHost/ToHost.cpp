// Lowers Diecast's ops to upstream's, and leaves all others to the host.

#include "diecast/Conversion/Passes.h"

#include "ToHost/Products.h"
#include "ToLinalg/LayOutScales.h"
#include "ToLinalg/Leave.h"
#include "diecast/Artifact/GpuTarget.h"
#include "diecast/Dialect/Analysis/Statistics.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "diecast/Support/Error.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Shard/IR/ShardDialect.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/Iterators.h"
#include "mlir/Transforms/CSE.h"

using namespace mlir;
using namespace diecast;
using namespace diecast::host;

namespace diecast {
#define GEN_PASS_DEF_LOWERTOHOSTPASS
#include "diecast/Conversion/Passes.h.inc"
} // namespace diecast

/// Whether a host has bufferised the ops that read stored values.
static FailureOr<bool> isBufferized(func::FuncOp entry) {
  std::array<Operation *, 2> found{};
  entry.walk([&](Operation *op) {
    if (isa<CastOp, DecodeOp, FusedGemmOp, LookupOp, ScalesOp>(op))
      found[op->getNumResults() == 0] = op;
  });
  auto [onTensors, onBuffers] = found;
  if (onTensors && onBuffers)
    return onTensors->emitOpError(
        "is on tensors, and other ops of Diecast's are on memrefs; bufferise "
        "all of them, or none");
  return onBuffers != nullptr;
}

static bool isStored(Value value) { return isa<StoredType>(value.getType()); }

/// Only hand-written IR can have a stored value from anywhere else.
static LogicalResult checkStoredValues(Entry &entry) {
  auto check = [&](Value value) -> LogicalResult {
    if (!isStored(value) || entry.weights.contains(value) ||
        isa_and_present<GatherWaitOp, ReduceWaitOp>(value.getDefiningOp()))
      return success();
    return emitError(value.getLoc(),
                     "expected a diecast.param for this stored value");
  };
  WalkResult result = entry.function.walk([&](Operation *op) {
    return WalkResult(success(llvm::all_of(op->getOperands(), [&](Value value) {
      return succeeded(check(value));
    })));
  });
  return failure(result.wasInterrupted());
}

/// Erases the ops that only pass stored values and tokens on, and then the
/// arguments that those came from.
static void eraseStoredValues(func::FuncOp entry) {
  entry.walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
    if (isa<EncodeOp, GatherStartOp, GatherWaitOp, ReleaseOp, ReduceStartOp,
            ReduceWaitOp>(op))
      op->erase();
  });
  BitVector stored(entry.getNumArguments());
  for (BlockArgument argument : entry.getArguments())
    stored[argument.getArgNumber()] = isStored(argument);
  std::ignore = entry.eraseArguments(stored);
}

namespace {

struct LowerToHostPass : diecast::impl::LowerToHostPassBase<LowerToHostPass> {
  using LowerToHostPassBase::LowerToHostPassBase;

  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<arith::ArithDialect, bufferization::BufferizationDialect,
                    cf::ControlFlowDialect, linalg::LinalgDialect,
                    memref::MemRefDialect, scf::SCFDialect, shard::ShardDialect,
                    tensor::TensorDialect>();
    createLowerToGPUPass()->getDependentDialects(registry);
  }

  void runOnOperation() override {
    if (failed(checkOptions()) || failed(lower(getOperation())))
      signalPassFailure();
  }

private:
  bool isForGPU() const { return target != "cpu"; }

  LogicalResult checkOptions() {
    Location location = getOperation().getLoc();
    if (isForGPU() && !gpuabi::findTarget(target.getValue()))
      return emitError(location)
             << "expected one of the targets cpu, " << gpuabi::listTargets()
             << ", found '" << target << "'";
    if (gather != "direct" && gather != "collective")
      return emitError(location) << "expected the gather direct or collective, "
                                 << "found '" << gather << "'";
    return success();
  }

  LogicalResult lower(ModuleOp module) {
    auto entries =
        enterStage(module, getArgument(), {"diecast-shard", "diecast-fuse"});
    numProducts = numKernels = numCollectives = 0;
    Symbols symbols(module);
    Products products(symbols, /*roundsInputs=*/isForGPU());
    if (failed(forEachEntry(entries,
                            [&](func::FuncOp function) {
                              return lowerEntry(
                                  {.function = function, .symbols = symbols},
                                  products);
                            })) ||
        failed(generate(symbols, products)))
      return failure();
    leaveModule(module, *entries);
    reportStatistics(
        *this, module.getLoc(),
        {{"products", numProducts, "Fused GEMMs lowered"},
         {"kernels", numKernels, "GPU kernels generated"},
         {"collectives", numCollectives, "All-gathers and reductions made"}});
    return success();
  }

  LogicalResult lowerEntry(host::Entry entry, Products &products) {
    func::FuncOp function = entry.function;
    auto parameters = getParameters(function);
    FailureOr<bool> hasBuffers = isBufferized(function);
    if (failed(parameters) || failed(hasBuffers))
      return failure();
    auto ranks = function->getAttrOfType<IntegerAttr>(annotation::ranks);
    entry.ranks = ranks ? std::max<int64_t>(ranks.getInt(), 1) : 1;
    entry.isCollective = entry.ranks > 1 && gather == "collective";
    entry.isBufferized = *hasBuffers;
    if (entry.isCollective && entry.isBufferized)
      return emitError(function.getLoc())
             << "upstream's collectives work on tensors, so gather=collective "
                "must come before bufferisation";
    if (failed(replaceArguments(entry, *parameters)) ||
        failed(checkStoredValues(entry)))
      return failure();

    SmallVector<Operation *> ops;
    function.walk([&](Operation *op) {
      if (isa<GatherWaitOp, ReduceWaitOp>(op) ||
          (llvm::any_of(op->getOperands(), isStored) &&
           !isa<EncodeOp, GatherStartOp, func::ReturnOp>(op)))
        ops.push_back(op);
    });
    for (Operation *op : ops)
      if (failed(lower(op, entry, *parameters, products)))
        return failure();
    eraseStoredValues(function);
    leaveEntry(function);
    return success();
  }

  static LogicalResult replaceArguments(Entry &entry,
                                        ArrayRef<Parameter> parameters) {
    func::FuncOp function = entry.function;
    for (const Parameter &parameter : parameters) {
      try {
        if (isStored(parameter.argument))
          addArguments(entry, parameter);
        else
          restoreName(function, parameter);
      } catch (const Error &error) {
        return emitError(parameter.op->getLoc(), error.what());
      }
    }
    if (entry.ranks == 1 || entry.isCollective)
      return success();
    Builder b(function);
    std::ignore = function.insertArgument(
        function.getNumArguments(), b.getIndexType(),
        b.getDictionaryAttr({{annotation::rank, b.getUnitAttr()}}),
        function.getLoc());
    entry.ownRank = function.getArguments().back();
    return success();
  }

  LogicalResult lower(Operation *op, Entry &entry,
                      ArrayRef<Parameter> parameters, Products &products) {
    bool needsGrid =
        isa<ReduceWaitOp>(op) ? entry.ranks > 1 : entry.isCollective;
    if (needsGrid && failed(declareGrid(entry, grid)))
      return failure();
    if (auto wait = dyn_cast<GatherWaitOp>(op)) {
      numCollectives += lowerGather(entry, wait, grid);
      return success();
    }
    if (auto wait = dyn_cast<ReduceWaitOp>(op)) {
      numCollectives += needsGrid ? wait.getNumResults() : 0;
      lowerReduction(entry, wait, parameters, grid);
      return success();
    }

    Value stored = *llvm::find_if(op->getOperands(), isStored);
    std::shared_ptr<const Weight> weight = entry.weights.at(stored);
    if (auto product = dyn_cast<FusedGemmOp>(op)) {
      ++numProducts;
      products.call(entry, product);
    } else if (isa<CastOp, DecodeOp, LookupOp>(op)) {
      lowerDecoding(*weight, op);
    } else if (isa<ScalesOp>(op) && weight->isWhole()) {
      lowerScales(cast<ScalesOp>(op), weight->encoding,
                  weight->buffers[scalePlane]);
    } else {
      return emitError(op->getLoc())
             << "the host lowering cannot give '" << weight->name.getValue()
             << "' to '" << op->getName()
             << "', which reads it as it is stored; lower that op first";
    }
    return success();
  }

  /// Fills the functions that the entries call.
  LogicalResult generate(Symbols &symbols, Products &products) {
    if (products.getAll().empty())
      return success();
    if (isForGPU()) {
      OpPassManager passes(ModuleOp::getOperationName());
      passes.addPass(createLowerToGPUPass({target}));
      if (failed(runPipeline(passes, products.getPrototypes())))
        return failure();
      numKernels += launchGpuKernels(symbols, products);
    }
    IRRewriter rewriter(&getContext());
    for (Product &product : products.getAll()) {
      if (!isForGPU())
        callCpuKernels(symbols, product);
      DominanceInfo dominance;
      eliminateCommonSubExpressions(rewriter, dominance, product.function);
    }
    return success();
  }

  int64_t numProducts = 0, numKernels = 0, numCollectives = 0;
};

} // namespace
