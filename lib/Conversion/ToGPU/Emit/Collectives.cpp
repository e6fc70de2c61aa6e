// What the lanes of a warp, or the blocks of a launch, do together.

#include "ToGPU/Emit/Collectives.h"

#include "diecast/Artifact/GpuABI.h"

using namespace mlir;

namespace diecast::emit {

Value reduceLanes(Emitter &e, Value value, int64_t lanes,
                  function_ref<Value(Value, Value)> combine) {
  for (int64_t distance = 1; distance < lanes; distance *= 2)
    value = combine(value, e.target.shuffleXor(e, value, distance));
  return value;
}

Int arrivesLast(Kernel &e, const ThreadGroup &threads, Int ticket, Int count,
                Value slot) {
  auto fence = [&] {
    LLVM::FenceOp::create(e, LLVM::AtomicOrdering::acq_rel,
                          e.target.getDeviceScope());
  };
  threads.synchronize(e);
  e.when(threads.thread.equals(0), [&] {
    Value counter = e.advance(
        e.getStatusField(offsetof(gpuabi::Status, tickets)), ticket * 4);
    fence();
    // It wraps to zero, ready for the next launch.
    Value earlier = LLVM::AtomicRMWOp::create(
        e, LLVM::AtomicBinOp::uinc_wrap, counter, count - 1,
        LLVM::AtomicOrdering::monotonic, e.target.getDeviceScope());
    fence();
    e.store(earlier, slot);
  });
  threads.synchronize(e);
  return e.wrap(e.load(e.getI32Type(), slot)).equals(count - 1);
}

} // namespace diecast::emit
