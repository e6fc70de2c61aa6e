// What the lanes of a warp, or the blocks of a launch, do together.

#include "ToGPU/Emit/Collectives.h"

#include "diecast/Artifact/GpuABI.h"

using namespace mlir;

namespace diecast::emit {

static Type getRecordType(Type element, int count) {
  return LLVM::LLVMStructType::getLiteral(element.getContext(),
                                          SmallVector<Type>(count, element));
}

void multiplyFragments(Emitter &e, DType type, ArrayRef<Value> a,
                       ArrayRef<Value> b, MutableArrayRef<Value> sums) {
  auto toOperands = [&](ArrayRef<Value> words) {
    return llvm::map_to_vector(words, [&](Value word) {
      return type == DType::BF16
                 ? word
                 : e.bitcast(word, VectorType::get(2, e.getF16Type()));
    });
  };
  auto operands =
      type == DType::BF16 ? NVVM::MMATypes::bf16 : NVVM::MMATypes::f16;
  Values left = toOperands(a);
  Values right = toOperands(b);
  Value product = NVVM::MmaOp::create(
      e, getRecordType(e.getF32Type(), 4), left, right,
      ValueRange(ArrayRef<Value>(sums)), ArrayRef<int64_t>{16, 8, 16},
      std::nullopt, std::nullopt, std::array{operands, operands},
      std::array{NVVM::MMALayout::row, NVVM::MMALayout::col});
  llvm::copy(e.unpack(product), sums.begin());
}

Values loadFragments(Emitter &e, Value address, int count, bool transpose) {
  return e.unpack(NVVM::LdMatrixOp::create(
      e, getRecordType(e.getI32Type(), count), address, count,
      transpose ? NVVM::MMALayout::col : NVVM::MMALayout::row,
      e.getAttr<NVVM::LdStMatrixShapeAttr>(8, 8),
      NVVM::LdStMatrixEltType::B16));
}

static Value shuffle(Emitter &e, Value value, Int lane, NVVM::ShflKind kind) {
  return NVVM::ShflOp::create(e, value.getType(), e.i32(-1), value, lane,
                              e.i32(warpSize - 1), kind, UnitAttr());
}

Value readLane(Emitter &e, Value value, Int source) {
  return shuffle(e, value, source, NVVM::ShflKind::idx);
}

Value reduceLanes(Emitter &e, Value value, int64_t lanes,
                  function_ref<Value(Value, Value)> combine) {
  for (int64_t distance = 1; distance < lanes; distance *= 2)
    value = combine(value,
                    shuffle(e, value, e.i32(distance), NVVM::ShflKind::bfly));
  return value;
}

Int arrivesLast(Kernel &e, const ThreadGroup &threads, Int ticket, Int count,
                Value slot) {
  auto fence = [&] {
    LLVM::FenceOp::create(e, LLVM::AtomicOrdering::acq_rel, "device");
  };
  threads.synchronize(e);
  e.when(threads.thread.equals(0), [&] {
    Value counter = e.advance(
        e.getStatusField(offsetof(gpuabi::Status, tickets)), ticket * 4);
    fence();
    // It wraps to zero, ready for the next launch.
    Value earlier = LLVM::AtomicRMWOp::create(
        e, LLVM::AtomicBinOp::uinc_wrap, counter, count - 1,
        LLVM::AtomicOrdering::monotonic, "device");
    fence();
    e.store(earlier, slot);
  });
  threads.synchronize(e);
  return e.wrap(e.load(e.getI32Type(), slot)).equals(count - 1);
}

} // namespace diecast::emit
