// What every GPU kernel does to meet GpuABI.h, whichever code generates it.

#include "ToGPU/Emit/KernelABI.h"

#include "diecast/Artifact/GpuABI.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace diecast;

static_assert(offsetof(gpuabi::Status, failure) == 0);

void diecast::markAsKernel(const emit::TargetInfo &target,
                           LLVM::LLVMFuncOp function, int64_t threads,
                           ArrayRef<Attribute> failures) {
  Builder b(function);
  target.markAsKernel(function, threads);
  function->setAttr(annotation::threads, b.getI64IntegerAttr(threads));
  function->setAttr(annotation::failures, b.getArrayAttr(failures));
}

Value diecast::encodeFailure(ImplicitLocOpBuilder &b, Value step,
                             int64_t position) {
  Value high =
      arith::ShLIOp::create(b, step, arith::ConstantIntOp::create(b, 32, 64));
  return arith::OrIOp::create(b, high,
                              arith::ConstantIntOp::create(b, position, 64));
}

void diecast::recordFailure(ImplicitLocOpBuilder &b,
                            const emit::TargetInfo &target, Value status,
                            Value step, int64_t position) {
  LLVM::AtomicRMWOp::create(
      b, LLVM::AtomicBinOp::umin, status, encodeFailure(b, step, position),
      LLVM::AtomicOrdering::monotonic, target.getDeviceScope());
}
