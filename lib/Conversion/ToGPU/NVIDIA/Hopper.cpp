// Hopper's asynchronous instructions: mbarriers, TMA and wgmma.

#include "ToGPU/NVIDIA/Hopper.h"

#include "ToGPU/NVIDIA/Ptx.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace diecast::emit {

constexpr int64_t tensorMapBytes = 128;
/// How long one attempt to wait may suspend a thread.
constexpr int64_t suspendNanoseconds = 10'000'000;

Value Barriers::get(Int turn) const {
  return e.advance(first, turn % count * bytesEach);
}

void Barriers::initialize(int64_t arrivals) const {
  for (int64_t stage : llvm::seq(count))
    NVVM::MBarrierInitOp::create(e, get(e.i32(stage)), e.i32(arrivals),
                                 Value());
}

void Barriers::arrive(Int turn) const {
  NVVM::MBarrierArriveOp::create(e, e.getI64Type(), get(turn), Value());
}

void Barriers::arriveExpecting(Int turn, Int bytes) const {
  NVVM::MBarrierArriveExpectTxOp::create(e, e.getI64Type(), get(turn), bytes,
                                         NVVM::MemScopeKind::CTA,
                                         /*relaxed=*/false, Value());
}

void Barriers::holdForCopies(Int turn) const {
  NVVM::CpAsyncMBarrierArriveOp::create(e, get(turn), /*noinc=*/false);
}

// The wait has no bound: it is for the block's own warps, which never leave
// early, even after a failure.
void Barriers::waitForParity(Int turn, Int parity) const {
  Value barrier = get(turn);
  e.repeat([&] {
    return !e.wrap(NVVM::MBarrierTryWaitOp::create(
        e, e.getI1Type(), barrier, parity, e.i32(suspendNanoseconds),
        NVVM::MemScopeKind::CTA, /*relaxed=*/false));
  });
}

void Barriers::wait(Int turn) const { waitForParity(turn, turn / count % 2); }

// A new barrier counts as having completed a phase of parity 1.
void Barriers::waitForPrevious(Int turn) const {
  waitForParity(turn, (turn / count + 1) % 2);
}

Value getTensorMap(Emitter &e, Value maps, Int index) {
  return LLVM::AddrSpaceCastOp::create(e, e.getType<LLVM::LLVMPointerType>(),
                                       e.advance(maps, index * tensorMapBytes));
}

void acquireTensorMap(Emitter &e, Value map) {
  NVVM::FenceProxyAcquireOp::create(e, NVVM::MemScopeKind::SYS, map,
                                    e.i32(tensorMapBytes));
}

void copyByTma(Emitter &e, Value map, const SharedTile &layout, Value tile,
               Int firstRow, Int firstByte, Value barrier) {
  int64_t width = layout.getPanelWidth();
  // Without a cluster, a block's own shared memory is all of shared::cluster.
  Type inCluster = LLVM::LLVMPointerType::get(e.getContext(), 7);
  for (int64_t panel : llvm::seq(layout.bytes / width)) {
    Value destination = LLVM::AddrSpaceCastOp::create(
        e, inCluster, e.advance(tile, panel * layout.getPanelSize()));
    NVVM::CpAsyncBulkTensorGlobalToSharedClusterOp::create(
        e, destination, map, Values{firstByte + panel * width, firstRow},
        barrier, ValueRange(), Value(), Value(), NVVM::TMALoadMode::TILE,
        /*isCTAOnly=*/false, nullptr, Value());
  }
}

void fenceSharedForAsync(Emitter &e) {
  NVVM::FenceProxyOp::create(
      e, NVVM::ProxyKind::async_shared,
      e.getAttr<NVVM::SharedSpaceAttr>(NVVM::SharedSpace::shared_cta));
}

void fenceAllForAsync(Emitter &e) {
  NVVM::FenceProxyOp::create(e, NVVM::ProxyKind::async, nullptr);
}

void releaseRegisters(Emitter &e, int count) {
  NVVM::SetMaxRegisterOp::create(e, count,
                                 NVVM::SetMaxRegisterAction::decrease);
}

void claimRegisters(Emitter &e, int count) {
  NVVM::SetMaxRegisterOp::create(e, count,
                                 NVVM::SetMaxRegisterAction::increase);
}

/// Assembly that reads and writes `sums`, its first operands, in place. No op
/// of upstream's takes wgmma's A from registers.
static Values updateInPlace(Emitter &e, StringRef text, ArrayRef<Value> sums,
                            ArrayRef<Value> others = {}) {
  SmallVector<std::string> constraints(sums.size(), "=f");
  for (Value other : others)
    constraints.push_back(other.getType().isInteger(64) ? "l" : "r");
  for (size_t index : llvm::seq(sums.size()))
    constraints.push_back(std::to_string(index));
  constraints.push_back("~{memory}");
  Type result = LLVM::LLVMStructType::getLiteral(
      e.getContext(), SmallVector<Type>(sums.size(), e.getF32Type()));
  Values operands(others);
  llvm::append_range(operands, sums);
  return e.unpack(LLVM::InlineAsmOp::create(
                      e, result, operands, text, llvm::join(constraints, ","),
                      /*has_side_effects=*/true, /*is_align_stack=*/false,
                      LLVM::tailcallkind::TailCallKind::None, nullptr, nullptr)
                      .getRes());
}

static std::string listOperands(size_t first, size_t count) {
  return llvm::join(
      llvm::map_range(llvm::seq(first, first + count),
                      [](size_t index) { return "$" + std::to_string(index); }),
      ", ");
}

/// Rows lie along k with the 128-byte swizzle, 1024 bytes for every 8.
static Int describe(Emitter &e, Value start) {
  constexpr int64_t fixedFields =
      int64_t(1) << 62 | int64_t(1024 >> 4) << 32 | 1 << 16;
  Int address = e.wrap(LLVM::PtrToIntOp::create(e, e.getI32Type(), start));
  return ((address & 0x3FFFF) >> 4).toI64() | fixedFields;
}

Values startWgmma(Emitter &e, const gpuabi::MatrixInstruction &instruction,
                  ArrayRef<Value> a, const SharedTile &layout, Value tile,
                  int64_t depth, ArrayRef<Value> sums) {
  int64_t byte = countBytes(instruction.b, depth);
  int64_t offset = byte / 128 * layout.getPanelSize() + byte % 128;
  Values others(a);
  others.push_back(describe(e, tile) + (offset >> 4));
  // In one piece, so that A is complete before the fence.
  std::string text = llvm::formatv(
      "wgmma.fence.sync.aligned;\n\t"
      "wgmma.mma_async.sync.aligned.m{}n{}k{}.{}.{}.{} {{{}}, {{{}}, "
      "{}, 1, 1, 1, 0;\n\t"
      "wgmma.commit_group.sync.aligned;",
      instruction.m, layout.rows, instruction.k, getPtxType(instruction.sums),
      getPtxType(instruction.a), getPtxType(instruction.b),
      listOperands(0, sums.size()), listOperands(sums.size(), a.size()),
      listOperands(sums.size() + a.size(), 1));
  return updateInPlace(e, text, sums, others);
}

Values waitForWgmma(Emitter &e, int pending, ArrayRef<Value> sums) {
  return updateInPlace(
      e, llvm::formatv("wgmma.wait_group.sync.aligned {0};", pending).str(),
      sums);
}

} // namespace diecast::emit
