// Everything that kernels need and that differs between vendors of GPUs.

#ifndef DIECAST_CONVERSION_TOGPU_EMIT_TARGETINFO_H
#define DIECAST_CONVERSION_TOGPU_EMIT_TARGETINFO_H

#include "ToGPU/Emit/Emitter.h"
#include "diecast/Artifact/GpuTarget.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir {
class ConversionTarget;
class LLVMTypeConverter;
} // namespace mlir

namespace diecast::emit {

class Kernel;
struct Gemm;
struct Tiling;

/// The bytes of one asynchronous copy, and of one row that `loadFragments`
/// reads.
constexpr int64_t chunkBytes = 16;

class TargetInfo {
public:
  using Builder = mlir::ImplicitLocOpBuilder;

  static std::unique_ptr<TargetInfo> create(const gpuabi::Target &chip);
  /// Adds the dialects that any target emits.
  static void getDependentDialects(mlir::DialectRegistry &registry);
  virtual ~TargetInfo() = default;

  // Where a thread is, as an i32.

  /// If the block's size is given, the back end learns the id's range.
  virtual mlir::Value
  getThreadId(Builder &b,
              std::optional<int64_t> threads = std::nullopt) const = 0;
  virtual mlir::Value getBlockId(Builder &b) const = 0;
  virtual mlir::Value getNumBlocks(Builder &b) const = 0;

  // After a barrier, each of its threads sees what the others wrote before.

  virtual void synchronizeWarp(Builder &b) const = 0;
  virtual void synchronizeBlock(Builder &b) const = 0;
  /// For the `threads` of a block that use the hardware barrier `barrier`.
  virtual void synchronizeGroup(Emitter &e, int barrier,
                                int64_t threads) const = 0;
  /// LLVM's name for the scope of an atomic op or a fence that the whole GPU
  /// sees.
  virtual llvm::StringRef getDeviceScope() const = 0;

  // Every lane of a warp must take part in these. Values have 32 bits.

  /// The `value` of lane `source`.
  virtual mlir::Value shuffle(Builder &b, mlir::Value value,
                              mlir::Value source) const = 0;
  /// The `value` of the lane whose number differs from this one's in `bits`.
  virtual mlir::Value shuffleXor(Builder &b, mlir::Value value,
                                 int64_t bits) const = 0;
  /// A bit for each lane in which `condition` holds.
  virtual Int vote(Emitter &e, Int condition) const = 0;

  // Copies from global to shared memory, which run beside the thread.

  /// Writes a chunk: the first `size` bytes from `source`, and then zeros.
  virtual void copyAsync(Emitter &e, mlir::Value destination,
                         mlir::Value source, Int size) const = 0;
  /// Makes a group of the copies since the last group, even if there are none.
  virtual void commitCopies(Emitter &e) const = 0;
  /// Waits until at most `pending` of the thread's groups are unfinished.
  virtual void awaitCopies(Emitter &e, int pending) const = 0;

  // Tensor cores.

  /// A word from each of `count` 8 by 8 matrices of 16-bit elements in shared
  /// memory. Each 8 lanes give the addresses of one matrix's rows.
  virtual Values loadFragments(Emitter &e, mlir::Value address, int count,
                               bool transpose) const = 0;
  /// Adds a * b to `sums` by an instruction of Engine::Warp. The operands are
  /// this lane's words of them.
  virtual void multiply(Emitter &e,
                        const gpuabi::MatrixInstruction &instruction,
                        llvm::ArrayRef<mlir::Value> a,
                        llvm::ArrayRef<mlir::Value> b,
                        llvm::MutableArrayRef<mlir::Value> sums) const = 0;
  /// Fills the body of a kernel for a tile of Engine::Warpgroup. Its copies,
  /// barriers and products make sense only together, so the target has it all.
  virtual void emitWarpgroupGemm(Kernel &kernel, const Gemm &gemm,
                                 const Tiling &tiling) const = 0;

  // Conversions and arithmetic.

  /// Each nibble of `selector` picks one of the 8 bytes of `low` and `high`, or
  /// with its top bit set, 8 copies of that byte's sign.
  virtual Int permuteBytes(Emitter &e, Int low, Int high,
                           Int selector) const = 0;
  /// A vector of two e4m3 codes as a word of two fp16 values, on a chip that
  /// `convertsE4M3`.
  virtual Int widenE4M3(Emitter &e, mlir::Value codes) const = 0;
  /// 2^x in fp32, to about 2 ulp, and zero in place of a subnormal.
  virtual mlir::Value approximateExp2(Emitter &e, mlir::Value x) const = 0;

  // Waiting.

  /// In nanoseconds, as an i64.
  virtual Int readClock(Emitter &e) const = 0;
  virtual void sleep(Emitter &e, int64_t nanoseconds) const = 0;

  // Whole kernels.

  /// The target attribute of the kernels' `gpu.module`.
  virtual mlir::Attribute describe(mlir::MLIRContext *context) const = 0;
  /// Makes `function` an entry point for blocks of exactly `threads`.
  virtual void markAsKernel(mlir::LLVM::LLVMFuncOp function,
                            int64_t threads) const = 0;
  /// Bounds a thread's registers, so that `count` blocks fit a multiprocessor.
  virtual void setResidentBlocks(mlir::LLVM::LLVMFuncOp function,
                                 int64_t count) const = 0;
  /// Adds the target's part of the last lowering: its own ops, and the math
  /// functions that come from its library. `patterns` must be empty.
  virtual void populateLowering(const mlir::LLVMTypeConverter &converter,
                                mlir::RewritePatternSet &patterns,
                                mlir::ConversionTarget &legal) const = 0;
  /// The name of the dialect that lowered kernels have besides LLVM's.
  virtual llvm::StringRef getDialectName() const = 0;

  const gpuabi::Target &chip;

protected:
  explicit TargetInfo(const gpuabi::Target &chip) : chip(chip) {}
};

} // namespace diecast::emit

#endif // DIECAST_CONVERSION_TOGPU_EMIT_TARGETINFO_H
