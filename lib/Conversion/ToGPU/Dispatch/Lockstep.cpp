// Runs a kernel with control flow on one block. All threads compute its scalars
// and take its branches alike, and they share the work of each loop nest.

#include "ToGPU/Dispatch/Dispatch.h"

#include "Kernels.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace diecast;
using namespace diecast::dispatch;

namespace {

class Lockstep {
public:
  explicit Lockstep(Kernel &kernel)
      : kernel(kernel),
        b(kernel.function.getLoc(), kernel.function.getContext()) {}

  /// Each write lies between two barriers: before it, all have read the old
  /// values, and after it, all see the new ones. So every thread loads the same
  /// scalars, and comes to the same barriers.
  void visit(Block &block) {
    bool followsBarrier = false;
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(block))) {
      if (!isa<linalg::LinalgOp, memref::StoreOp>(op)) {
        for (Region &region : op->getRegions())
          for (Block &nested : region)
            visit(nested);
        followsBarrier &= op->getNumRegions() == 0 && isMemoryEffectFree(op);
        continue;
      }
      Operation *next = op->getNextNode();
      bool canFail = hasAssertion(op);
      b.setLoc(op->getLoc());
      b.setInsertionPoint(op);
      if (!followsBarrier)
        kernel.target->synchronizeBlock(b);
      share(op);
      b.setInsertionPoint(next);
      kernel.target->synchronizeBlock(b);
      // Loops might never end on the values that a failure leaves.
      if (canFail)
        leaveAfterFailure(b, kernel);
      followsBarrier = !canFail;
    }
  }

private:
  void share(Operation *op) {
    auto nest = dyn_cast<linalg::LinalgOp>(op);
    if (nest && hasSeparateOutputs(nest)) {
      spreadNests(kernel, {{Nest{nest}}});
      return;
    }
    Value thread = kernel.target->getThreadId(b);
    Value isFirst =
        arith::CmpIOp::create(b, arith::CmpIPredicate::eq, thread,
                              arith::ConstantIntOp::create(b, 0, 32));
    b.setInsertionPoint(scf::IfOp::create(b, isFirst).thenYield());
    emitGuarded(b, kernel, {}, [&] {
      Operation *copy = b.clone(*op);
      copy->walk([](linalg::LinalgOp each) { lowerToLoops(each); });
      return SmallVector<Value>();
    });
    op->erase();
  }

  Kernel &kernel;
  ImplicitLocOpBuilder b;
};

} // namespace

void dispatch::runInLockstep(Kernel &kernel) {
  Lockstep(kernel).visit(kernel.function.front());
}
