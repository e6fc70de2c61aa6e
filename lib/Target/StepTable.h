// Lists a schedule's steps, and the kernels that they call.

#ifndef DIECAST_LIB_TARGET_STEPTABLE_H
#define DIECAST_LIB_TARGET_STEPTABLE_H

#include "BufferTable.h"
#include "ParameterTable.h"

namespace diecast {

class StepTable {
public:
  /// `kernels` is the module of lowered kernels.
  StepTable(schedule::Schedule &result, SizeTable &sizes, BufferTable &buffers,
            ParameterTable &stored, mlir::Operation *kernels)
      : result(result), sizes(sizes), buffers(buffers), stored(stored),
        kernels(kernels) {}

  /// Appends the step that `op` is. Any other op goes to `buffers`.
  void translate(mlir::Operation &op);

private:
  void add(EncodeOp op);
  void add(GatherStartOp op);
  void add(GatherWaitOp op);
  void add(ReleaseOp op);
  void add(ReduceStartOp op);
  void add(ReduceWaitOp op);
  void add(CastOp op);
  void add(LookupOp op);
  void add(FusedGemmOp op);
  void add(MergedGemmOp op);
  void add(MatmulOp op);
  void add(TransposedMatmulOp op);
  void add(AttentionOp op);
  void add(UpdateOp op);
  void add(DispatchOp op);
  void add(LaunchOp op);

  schedule::KernelId getKernel(llvm::StringRef name);
  template <typename Op, typename Step> void addBuffers(Op op, Step &step);

  schedule::Schedule &result;
  SizeTable &sizes;
  BufferTable &buffers;
  ParameterTable &stored;
  mlir::SymbolTable kernels;
  llvm::DenseMap<llvm::StringRef, schedule::KernelId> kernelIds;
};

} // namespace diecast

#endif // DIECAST_LIB_TARGET_STEPTABLE_H
