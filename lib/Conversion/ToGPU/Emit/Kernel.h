// A GPU kernel under construction: its arguments, threads and failures.

#ifndef DIECAST_CONVERSION_TOGPU_EMIT_KERNEL_H
#define DIECAST_CONVERSION_TOGPU_EMIT_KERNEL_H

#include "ToGPU/Emit/KernelABI.h"
#include "diecast/Artifact/Schedule.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace diecast::emit {

/// The function's arguments are those of GpuABI.h, and must be added in that
/// order. Code is emitted into its body.
class Kernel : public Emitter {
public:
  Kernel(mlir::gpu::GPUModuleOp module, mlir::Location location,
         const TargetInfo &target, int64_t threads);

  mlir::Value addPointer();
  Int addInteger();
  /// Adds the last two arguments.
  void addStatus();

  /// Returns from the function, and gives it its type.
  mlir::LLVM::LLVMFuncOp finish(llvm::StringRef name);

  /// The block's shared memory, aligned to 1024 bytes.
  mlir::Value allocateShared(int64_t bytes);
  void setBox(llvm::StringRef annotation, const schedule::Box &box);
  /// Bounds the registers of a thread, so that this many blocks fit an SM.
  void setResidentBlocks(int64_t count);

  /// The address of a field of gpuabi::Status.
  mlir::Value getStatusField(int64_t offset) { return advance(status, offset); }
  /// Fails the run. The thread goes on.
  void fail(llvm::StringRef message);

  Int thread;
  Int block;

private:
  mlir::gpu::GPUModuleOp module;
  int64_t threads;
  mlir::LLVM::LLVMFuncOp function;
  mlir::Value status;
  Int step;
  llvm::SmallVector<mlir::Attribute> failures;
};

/// Consecutive warps of a block that work together.
struct ThreadGroup {
  /// This thread's number within the group.
  Int thread;
  int64_t size = 0;
  /// The hardware barrier that is the thread group's own.
  int barrier = 0;

  Int getWarp(const Emitter &e) const { return thread / e.getWarpSize(); }
  Int getLane(const Emitter &e) const { return thread % e.getWarpSize(); }
  void synchronize(Emitter &e) const {
    e.target.synchronizeGroup(e, barrier, size);
  }
};

} // namespace diecast::emit

#endif // DIECAST_CONVERSION_TOGPU_EMIT_KERNEL_H
