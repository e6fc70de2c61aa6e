// Takes a dispatch's function from buffers to a GPU kernel.

#ifndef DIECAST_CONVERSION_TOGPU_DISPATCH_DISPATCH_H
#define DIECAST_CONVERSION_TOGPU_DISPATCH_DISPATCH_H

#include "ToGPU/Emit/TargetInfo.h"
#include "diecast/Dialect/Analysis/Nests.h"
#include "diecast/Dialect/IR/Dialect.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace diecast::dispatch {

/// The threads of each block.
constexpr int64_t nestThreads = 256;

/// A function that is being lowered. Its last arguments are the address of the
/// status and the step.
struct Kernel {
  const emit::TargetInfo *target = nullptr;
  mlir::func::FuncOp function;
  llvm::SmallVector<mlir::Value> destinations;
  llvm::SmallVector<mlir::Attribute> failures;
  /// Whether it is one block, whose threads follow its control flow together.
  bool isInLockstep = false;
  /// How many arrays it has in shared memory.
  int64_t sharedArrays = 0;
  /// The blocks and the scratch are computed from the arguments alone, by
  /// arithmetic that the runtime can do too. If there is scratch, it is one
  /// more destination.
  mlir::Value blocks;
  mlir::Value scratchBytes;
};

/// Lowers the linalg ops to what each thread does. A kernel that `followsCheck`
/// relies on an earlier step's assertion, and so must look at the status.
mlir::FailureOr<Kernel> lowerToThreads(const emit::TargetInfo &target,
                                       mlir::func::FuncOp function,
                                       unsigned numResults, bool followsCheck);

/// Whether threads can compute the outputs of `op` apart.
bool hasSeparateOutputs(mlir::linalg::LinalgOp op);

/// Whether that holds for each nest, with no barrier across the grid, and the
/// runtime can count the outputs.
bool canSpread(const Nests &nests);

/// Replaces the nests by loops that any number of blocks can share, and returns
/// the best number.
mlir::Value spreadNests(Kernel &kernel, const Nests &nests);

/// Makes the threads of one block share each op that writes, with barriers
/// between those. The kernel's temporaries must have their places.
void runInLockstep(Kernel &kernel);

/// Declares an array in the block's shared memory, and returns it.
mlir::Value createSharedArray(mlir::ImplicitLocOpBuilder &b, Kernel &kernel,
                              mlir::MemRefType type, llvm::StringRef role,
                              int64_t alignment);

/// The bytes of a buffer whose dynamic dimensions are 1.
int64_t getStaticBytes(mlir::MemRefType type);

/// Buffers are aligned to 16 bytes, but LLVM pads a read up to the alignment
/// that it knows, so it must know none that could take it past the end.
int64_t getSafeAlignment(mlir::MemRefType type);

/// Gives each allocation a place in shared memory or in the kernel's scratch.
mlir::LogicalResult placeTemporaries(Kernel &kernel);

/// Emits `body`. If an assertion in it fails, the thread records that, skips
/// the rest of it and goes on with `fallback` as its values, so that it still
/// meets the others at their shuffles and barriers.
llvm::SmallVector<mlir::Value>
emitGuarded(mlir::ImplicitLocOpBuilder &b, Kernel &kernel,
            mlir::ValueRange fallback,
            llvm::function_ref<llvm::SmallVector<mlir::Value>()> body);

/// Leaves the `emitGuarded` around `b` if any thread has recorded a failure.
/// All must have passed a barrier since.
void leaveAfterFailure(mlir::ImplicitLocOpBuilder &b, Kernel &kernel);

bool hasAssertion(mlir::Operation *op);

void replaceByLaunch(DispatchOp dispatch, Kernel &kernel);

/// Gives the lowered function, which had `type`, the arguments of GpuABI.h.
void createEntryPoint(mlir::LLVM::LLVMFuncOp lowered, mlir::FunctionType type,
                      const Kernel &kernel);

} // namespace diecast::dispatch

#endif // DIECAST_CONVERSION_TOGPU_DISPATCH_DISPATCH_H
