// Generates kernels for the steps that a CPU's runtime does by itself.

#include "Conversion/ToGPU/Steps.h"

#include "Conversion/ToGPU/Activation.h"
#include "Conversion/ToGPU/Decode.h"
#include "Conversion/ToGPU/Gemm.h"
#include "Conversion/ToGPU/Routes.h"
#include "Dialect/Transforms/Builders.h"
#include "diecast/Support/Text.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace diecast;
using namespace diecast::emit;

/// Kernels count rows, and the bytes of a row, in 32 bits.
constexpr int64_t longestAxis = (1 << 29) - 4096;

namespace {

/// What a GEMM op reads and writes, apart from what its kernels depend on.
struct Operands {
  Values inputs;
  Value parameter;
  Value init;
  /// How many of the result's first axes are the batch.
  int64_t batchRank = 0;
};

class StepLowering {
public:
  StepLowering(func::FuncOp entry, gpu::GPUModuleOp module, int capability)
      : e(entry.getLoc(), entry.getContext()), symbols(entry->getParentOp()),
        module(module), capability(capability) {}

  LogicalResult lower(Operation *op) {
    e.setLoc(op->getLoc());
    e.setInsertionPoint(op);
    for (Type type : op->getOperandTypes())
      if (auto stored = dyn_cast<StoredType>(type);
          stored &&
          std::max(stored.getEncoding().getNumRows(),
                   stored.getEncoding().getNumColumns()) > longestAxis)
        return emitError(op->getLoc())
               << "a GPU takes parameters of up to " << longestAxis
               << " rows and columns, found " << type;
    return TypeSwitch<Operation *, LogicalResult>(op)
        .Case<FusedGemmOp, ExpertGemmOp, MatmulOp, CastOp, LookupOp>(
            [&](auto typed) { return lowerStep(typed); });
  }

private:
  Int index(int64_t value) { return e.constant(value, e.getIndexType()); }

  Int getExtent(Value tensor, int64_t axis) {
    return e.wrap(e.createOrFold<tensor::DimOp>(tensor, axis));
  }

  Int multiplyExtents(Value tensor, int64_t first, int64_t end) {
    Int product = index(1);
    for (int64_t axis : llvm::seq(first, end))
      product = product * getExtent(tensor, axis);
    return product;
  }

  static int64_t getRank(Value tensor) {
    return cast<ShapedType>(tensor.getType()).getRank();
  }

  /// Steps that agree on `key` share a kernel.
  Attribute getKernel(StringRef kind, const std::string &key, int64_t threads,
                      function_ref<void(Kernel &)> emit) {
    Attribute &name = kernels[kind.str() + key];
    if (!name) {
      Kernel kernel(module, e.getLoc(), threads);
      emit(kernel);
      name = FlatSymbolRefAttr::get(
          kernel.finish(concat(kind.str(), counts[kind]++)));
    }
    return name;
  }

  /// Tells apart the ops that need different kernels.
  static std::string getKey(Operation *op, ArrayRef<Attribute> more = {}) {
    std::string key;
    llvm::raw_string_ostream stream(key);
    llvm::interleaveComma(op->getOperandTypes(), stream);
    llvm::interleaveComma(op->getResultTypes(), stream);
    llvm::interleaveComma(more, stream);
    return key;
  }

  void decode(Operation *op, ValueRange indices, Value init) {
    Value parameter = op->getOperand(0);
    Attribute kernel = getKernel(
        indices.empty() ? "decode" : "lookup", getKey(op), decodeThreads,
        [&](Kernel &body) {
          emitDecode(body, cast<StoredType>(parameter.getType()).getEncoding(),
                     getElementTypeOrSelf(init), !indices.empty());
        });
    Int count = multiplyExtents(init, 0, getRank(init));
    op->replaceAllUsesWith(
        LaunchOp::create(e, init.getType(), e.getArrayAttr(kernel),
                         Values{count.ceilDiv(decodeThreads)}, indices, init,
                         Values{count}, parameter, Values{count}));
    op->erase();
  }

  LogicalResult lowerStep(CastOp op) {
    decode(op, {},
           tensor::EmptyOp::create(e, op.getType().getShape(),
                                   op.getType().getElementType()));
    return success();
  }

  LogicalResult lowerStep(LookupOp op) {
    decode(op, op.getIndices(), op.getInit());
    return success();
  }

  /// At most one of `routes` and `bias` is given.
  template <typename Op>
  LogicalResult lowerFused(Op op, Value routes, Value bias) {
    if (getElementTypeOrSelf(op.getInput()) != op.getCompute())
      return op.emitOpError("needs an input of its compute dtype on a GPU; run "
                            "diecast-schedule with round-inputs=true");
    Gemm gemm{.output = *getDType(op.getOutput()),
              .parameter = Gemm::Window{op.getWeight().getType().getEncoding(),
                                        op.getOffsets()[0], op.getOffsets()[1],
                                        bool(routes)},
              .biasType = bias ? getElementTypeOrSelf(bias) : nullptr};
    Operands operands{{op.getInput()}, op.getWeight(), op.getInit()};
    if (routes || bias)
      operands.inputs.push_back(routes ? routes : bias);
    lowerGemm(op, op.getAxis(), gemm, operands);
    return success();
  }

  LogicalResult lowerStep(FusedGemmOp op) {
    return lowerFused(op, {}, op.getBias());
  }

  LogicalResult lowerStep(ExpertGemmOp op) {
    int64_t experts = op.getWeight().getType().getShape()[0];
    Value &sorted = routes[{op.getExperts(), experts}];
    if (!sorted) {
      Attribute kernel =
          getKernel("route", std::to_string(experts), warpSize,
                    [&](Kernel &body) { emitRouting(body, experts); });
      Int rows = getExtent(op.getExperts(), 0);
      Value init = tensor::EmptyOp::create(
          e, getAsOpFoldResult(Value(rows + (experts + 1))), e.getI32Type());
      sorted = LaunchOp::create(e, init.getType(), e.getArrayAttr(kernel),
                                Values{index(experts)}, op.getExperts(), init,
                                Values{rows}, Values(), Values())
                   .getResult(0);
    }
    return lowerFused(op, sorted, {});
  }

  LogicalResult lowerStep(MatmulOp op) {
    lowerGemm(op, op.getAxis(), {.output = *getDType(op.getType())},
              {{op.getLhs(), op.getRhs()},
               {},
               op.getInit(),
               getRank(op.getRhs()) - 2});
    return success();
  }

  void lowerGemm(Operation *op, int64_t axis, Gemm gemm, Operands operands) {
    Value product = op->getResult(0);
    auto input = cast<ShapedType>(operands.inputs[0].getType());
    gemm.axis = axis;
    gemm.n = cast<ShapedType>(product.getType()).getShape().back();
    gemm.k = input.getShape().back();
    gemm.compute = *getDType(input);
    gemm.resultType = getElementTypeOrSelf(product);

    SmallVector<Attribute> traits{op->getPropertiesAsAttribute()};
    std::optional<Activation> activation = findActivation(product, symbols);
    if (activation) {
      gemm.activation = activation->op;
      gemm.productOperand = activation->productOperand;
      operands.inputs.append(activation->operands);
      operands.init = createEmptyLike(
          e, operands.init, getElementTypeOrSelf(activation->op.getResult(0)));
      traits.append({activation->dispatch.getKernelAttr(),
                     e.getIndexAttr(gemm.productOperand)});
    }
    Value result = launchGemm(gemm, operands, getKey(op, traits));
    product.replaceAllUsesWith(result);
    if (activation)
      replaceActivation(*activation, result);
    op->erase();
  }

  Attribute getGemmKernel(const Gemm &gemm, const Tiling &tiling,
                          const std::string &key) {
    auto emit = [&](Kernel &body) {
      body.setResidentBlocks(tiling.residentBlocks);
      (tiling.tile.engine == Engine::Wgmma
           ? emitSpecialisedGemm
           : emitPipelinedGemm)(body, gemm, tiling);
    };
    std::string kind = concat(gemm.hasExperts() ? "experts"
                              : gemm.parameter  ? "gemm"
                                                : "matmul",
                              tiling.tile.rows, "_");
    return getKernel(kind, key, tiling.countThreads(), emit);
  }

  /// The row count picks a tile when the model runs, unless it is static.
  Value launchGemm(const Gemm &gemm, const Operands &operands,
                   const std::string &key) {
    Value input = operands.inputs[0];
    int64_t last = getRank(input) - 1;
    Int batch = multiplyExtents(input, 0, operands.batchRank);
    Int m = multiplyExtents(input, operands.batchRank, last);
    Int n = getExtent(operands.init, last);
    Int k = getExtent(input, last);
    if (Int fits = m.max(n).max(k) <= longestAxis;
        fits.getConstant().value_or(0) == 0)
      cf::AssertOp::create(e, fits,
                           concat("a GPU multiplies matrices of up to ",
                                  longestAxis, " rows and columns"));

    SmallVector<Attribute> names;
    Values blocks;
    Int splits = index(0), passes = splits, partialSums = splits;
    Int isOpen = e.constant(1, e.getI1Type());
    Int typicalRows = gemm.hasExperts()
                          ? m.ceilDiv(gemm.parameter->encoding.getNumRows())
                          : m;
    SmallVector<Tiling> tilings = chooseTilings(gemm, capability);
    for (const Tiling &tiling : tilings) {
      const Tile &tile = tiling.tile;
      Int isChosen = &tiling == &tilings.back()
                         ? isOpen
                         : isOpen & (typicalRows <= tile.rows);
      if (isChosen.getConstant() == 0 || gemm.n == 0)
        continue;
      isOpen = isOpen ^ isChosen;
      Int rowTiles = countRowTiles(gemm, tiling, m);
      Int tiles = batch * rowTiles * n.ceilDiv(tile.features);
      Int parts = countSplits(tiling, tiles, k);
      names.push_back(getGemmKernel(gemm, tiling, key));
      blocks.push_back(isChosen.select(tiles * parts, index(0)));
      splits = isChosen.select(parts, splits);
      passes = isChosen.select(rowTiles, passes);
      partialSums =
          (isChosen & (parts > 1))
              .select(tiles * parts * (tile.rows * tile.features), partialSums);
    }

    Values inits{operands.init,
                 tensor::EmptyOp::create(e, getAsOpFoldResult(partialSums),
                                         e.getF32Type())};
    Values parameters, reads;
    if (operands.parameter) {
      parameters.push_back(operands.parameter);
      reads.push_back(passes * n * k);
    }
    return LaunchOp::create(e, ValueRange(inits).getTypes(),
                            e.getArrayAttr(names), blocks, operands.inputs,
                            inits, Values{m, n, k, splits}, parameters, reads)
        .getResult(0);
  }

  /// In the entry function.
  Emitter e;
  SymbolTable symbols;
  gpu::GPUModuleOp module;
  int capability;
  llvm::StringMap<Attribute> kernels;
  llvm::StringMap<int64_t> counts;
  /// By the experts' numbers, and the size of their stack.
  DenseMap<std::pair<Value, int64_t>, Value> routes;
};

} // namespace

LogicalResult diecast::lowerSteps(func::FuncOp entry, gpu::GPUModuleOp kernels,
                                  const gpuabi::Target &target) {
  StepLowering lowering(entry, kernels, target.capability);
  SmallVector<Operation *> steps;
  for (Operation &op : entry.front()) {
    if (isa<TransposedMatmulOp, AttentionOp>(op))
      return op.emitOpError("is for a CPU; for a GPU, run diecast-schedule "
                            "without cpu-steps");
    if (isa<FusedGemmOp, ExpertGemmOp, MatmulOp, CastOp, LookupOp>(op))
      steps.push_back(&op);
  }
  for (Operation *step : steps)
    if (failed(lowering.lower(step)))
      return failure();
  return success();
}
