// Writes a step's sizes into the entry function, and keeps its kernels.

#ifndef DIECAST_CONVERSION_TOGPU_EMIT_STEPBUILDER_H
#define DIECAST_CONVERSION_TOGPU_EMIT_STEPBUILDER_H

#include "ToGPU/Emit/Kernel.h"
#include "llvm/ADT/StringMap.h"

namespace diecast::emit {

/// Kernels count rows, and the bytes of a row, in 32 bits.
constexpr int64_t longestAxis = (1 << 29) - 4096;

class StepBuilder : public Emitter {
public:
  StepBuilder(mlir::gpu::GPUModuleOp module, const TargetInfo &target)
      : Emitter(module.getLoc(), target), module(module) {}

  Int index(int64_t value) { return constant(value, getIndexType()); }
  Int getExtent(mlir::Value tensor, int64_t axis);
  /// The product of the extents from `first` to just before `end`.
  Int multiplyExtents(mlir::Value tensor, int64_t first, int64_t end);

  /// The symbol of a kernel that `emit` fills. Steps that agree on `kind` and
  /// `key` share one.
  mlir::Attribute getKernel(llvm::StringRef kind, const std::string &key,
                            int64_t threads,
                            llvm::function_ref<void(Kernel &)> emit);

private:
  mlir::gpu::GPUModuleOp module;
  llvm::StringMap<mlir::Attribute> kernels;
  llvm::StringMap<int64_t> counts;
};

/// Tells apart the ops that need different kernels, by their types and `more`.
std::string getKernelKey(mlir::Operation *op,
                         llvm::ArrayRef<mlir::Attribute> more = {});

} // namespace diecast::emit

#endif // DIECAST_CONVERSION_TOGPU_EMIT_STEPBUILDER_H
