// NVIDIA's instructions, as ops of the NVVM dialect.

#include "ToGPU/Emit/TargetInfo.h"

#include "ToGPU/NVIDIA/Ptx.h"
#include "ToGPU/NVIDIA/WarpgroupGemm.h"
#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/NVVMToLLVM/NVVMToLLVM.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;

namespace diecast::emit {

static Type getRecordType(Type element, int64_t count) {
  return LLVM::LLVMStructType::getLiteral(element.getContext(),
                                          SmallVector<Type>(count, element));
}

static Value getAllLanes(ImplicitLocOpBuilder &b) {
  return arith::ConstantIntOp::create(b, -1, 32);
}

/// The ops whose LLVM intrinsics are exact, which libdevice's square root and
/// its reciprocal are not.
static bool needsNoLibrary(OperationName name) {
  return llvm::is_contained(
      {"arith.maxnumf", "arith.minnumf", "math.absf", "math.absi", "math.ceil",
       "math.copysign", "math.floor", "math.fma", "math.isfinite", "math.isnan",
       "math.roundeven", "math.rsqrt", "math.sqrt", "math.trunc"},
      name.getStringRef());
}

namespace {

class NvidiaInfo final : public TargetInfo {
public:
  explicit NvidiaInfo(const gpuabi::Target &chip) : TargetInfo(chip) {}

  Value getThreadId(Builder &b, std::optional<int64_t> threads) const override {
    return NVVM::ThreadIdXOp::create(
        b, b.getI32Type(),
        threads ? b.getAttr<LLVM::ConstantRangeAttr>(32, 0, *threads)
                : nullptr);
  }

  Value getBlockId(Builder &b) const override {
    return NVVM::BlockIdXOp::create(b, b.getI32Type());
  }

  Value getNumBlocks(Builder &b) const override {
    return NVVM::GridDimXOp::create(b, b.getI32Type());
  }

  void synchronizeWarp(Builder &b) const override {
    NVVM::SyncWarpOp::create(b, getAllLanes(b));
  }

  void synchronizeBlock(Builder &b) const override {
    NVVM::Barrier0Op::create(b);
  }

  void synchronizeGroup(Emitter &e, int barrier,
                        int64_t threads) const override {
    NVVM::BarrierOp::create(e, Type(), Value(e.i32(barrier)),
                            Value(e.i32(threads)), nullptr, Value());
  }

  StringRef getDeviceScope() const override { return "device"; }

  Value shuffle(Builder &b, Value value, Value source) const override {
    return emitShuffle(b, value, source, NVVM::ShflKind::idx);
  }

  Value shuffleXor(Builder &b, Value value, int64_t bits) const override {
    return emitShuffle(b, value, arith::ConstantIntOp::create(b, bits, 32),
                       NVVM::ShflKind::bfly);
  }

  Int vote(Emitter &e, Int condition) const override {
    return e.wrap(NVVM::VoteSyncOp::create(e, e.getI32Type(), getAllLanes(e),
                                           condition,
                                           NVVM::VoteSyncKind::ballot));
  }

  void copyAsync(Emitter &e, Value destination, Value source,
                 Int size) const override {
    NVVM::CpAsyncOp::create(e, destination, source, chunkBytes,
                            NVVM::LoadCacheModifierKind::CG, size);
  }

  void commitCopies(Emitter &e) const override {
    NVVM::CpAsyncCommitGroupOp::create(e);
  }

  void awaitCopies(Emitter &e, int pending) const override {
    NVVM::CpAsyncWaitGroupOp::create(e, pending);
  }

  Values loadFragments(Emitter &e, Value address, int count,
                       bool transpose) const override {
    return e.unpack(NVVM::LdMatrixOp::create(
        e, getRecordType(e.getI32Type(), count), address, count,
        transpose ? NVVM::MMALayout::col : NVVM::MMALayout::row,
        e.getAttr<NVVM::LdStMatrixShapeAttr>(8, 8),
        NVVM::LdStMatrixEltType::B16));
  }

  void multiply(Emitter &e, const gpuabi::MatrixInstruction &instruction,
                ArrayRef<Value> a, ArrayRef<Value> b,
                MutableArrayRef<Value> sums) const override {
    // The op takes fp16 in vectors, and every other dtype in words.
    auto toOperands = [&](ArrayRef<Value> words, DType type) {
      Values operands(words);
      if (type == DType::F16)
        for (Value &word : operands)
          word = e.bitcast(word, VectorType::get(2, e.getF16Type()));
      return operands;
    };
    auto describe = [](DType type) {
      return *NVVM::symbolizeMMATypes(getPtxType(type));
    };
    Values left = toOperands(a, instruction.a);
    Values right = toOperands(b, instruction.b);
    Value product = NVVM::MmaOp::create(
        e, getRecordType(sums[0].getType(), sums.size()), left, right,
        ValueRange(ArrayRef<Value>(sums)),
        ArrayRef<int64_t>{instruction.m, instruction.n, instruction.k},
        std::nullopt, std::nullopt,
        std::array{describe(instruction.a), describe(instruction.b)},
        std::array{NVVM::MMALayout::row, NVVM::MMALayout::col});
    llvm::copy(e.unpack(product), sums.begin());
  }

  void emitWarpgroupGemm(Kernel &kernel, const Gemm &gemm,
                         const Tiling &tiling) const override {
    emit::emitWarpgroupGemm(kernel, gemm, tiling);
  }

  Int permuteBytes(Emitter &e, Int low, Int high, Int selector) const override {
    return e.wrap(NVVM::PermuteOp::create(
        e, e.getI32Type(), low, high, selector, NVVM::PermuteMode::DEFAULT));
  }

  Int widenE4M3(Emitter &e, Value codes) const override {
    Value pair = NVVM::ConvertF8x2ToF16x2Op::create(
        e, VectorType::get(2, e.getF16Type()), codes, /*relu=*/false,
        e.getType<Float8E4M3FNType>());
    return e.wrap(e.bitcast(pair, e.getI32Type()));
  }

  Value approximateExp2(Emitter &e, Value x) const override {
    return LLVM::CallIntrinsicOp::create(
               e, e.getF32Type(), e.getStringAttr("llvm.nvvm.ex2.approx.ftz"),
               ValueRange(x))
        .getResult(0);
  }

  Int readClock(Emitter &e) const override {
    return e.wrap(NVVM::GlobalTimerOp::create(e, e.getI64Type()));
  }

  void sleep(Emitter &e, int64_t nanoseconds) const override {
    NVVM::NanosleepOp::create(e, e.i32(nanoseconds));
  }

  Attribute describe(MLIRContext *context) const override {
    return NVVM::NVVMTargetAttr::get(context, /*optLevel=*/3, ptxTriple,
                                     chip.name, getPtxFeatures(chip));
  }

  void markAsKernel(LLVM::LLVMFuncOp function, int64_t threads) const override {
    mlir::Builder b(function);
    function->setAttr(NVVM::NVVMDialect::getKernelFuncAttrName(),
                      b.getUnitAttr());
    function->setAttr(NVVM::NVVMDialect::getReqntidAttrName(),
                      b.getDenseI32ArrayAttr(threads));
  }

  void setResidentBlocks(LLVM::LLVMFuncOp function,
                         int64_t count) const override {
    function->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(),
                      mlir::Builder(function).getI32IntegerAttr(count));
  }

  void populateLowering(const LLVMTypeConverter &converter,
                        RewritePatternSet &patterns,
                        ConversionTarget &legal) const override {
    populateLibDeviceConversionPatterns(converter, patterns, /*benefit=*/2);
    llvm::erase_if(patterns.getNativePatterns(), [](const auto &pattern) {
      return pattern->getRootKind() && needsNoLibrary(*pattern->getRootKind());
    });
    populateNVVMToLLVMConversionPatterns(patterns);
    legal.addDynamicallyLegalDialect<NVVM::NVVMDialect>([](Operation *op) {
      auto ptx = dyn_cast<NVVM::BasicPtxBuilderInterface>(op);
      return !ptx || ptx.hasIntrinsic();
    });
  }

  StringRef getDialectName() const override {
    return NVVM::NVVMDialect::getDialectNamespace();
  }

private:
  Value emitShuffle(Builder &b, Value value, Value lane,
                    NVVM::ShflKind kind) const {
    Value lastLane = arith::ConstantIntOp::create(b, chip.warpSize - 1, 32);
    return NVVM::ShflOp::create(b, value.getType(), getAllLanes(b), value, lane,
                                lastLane, kind, UnitAttr());
  }
};

} // namespace

std::unique_ptr<TargetInfo> TargetInfo::create(const gpuabi::Target &chip) {
  return std::make_unique<NvidiaInfo>(chip);
}

void TargetInfo::getDependentDialects(DialectRegistry &registry) {
  registry.insert<NVVM::NVVMDialect>();
}

} // namespace diecast::emit
