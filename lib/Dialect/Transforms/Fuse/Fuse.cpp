// Fuses casts into the ops that use them, or says why it cannot.

#include "diecast/Dialect/Transforms/Passes.h"

#include "Fuse/Fusions.h"
#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/Analysis/Program.h"
#include "diecast/Dialect/Analysis/Statistics.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "mlir/IR/Remarks.h"

using namespace mlir;
using namespace diecast;

namespace diecast {
#define GEN_PASS_DEF_FUSEPASS
#include "diecast/Dialect/Transforms/Passes.h.inc"
} // namespace diecast

/// Whether `step` runs in order with `cast`, on the same device.
static bool isInControlFlowBelow(Operation *step, CastOp cast) {
  while (step->getBlock() != cast->getBlock()) {
    step = step->getParentOp();
    if (!isa<scf::ExecuteRegionOp, scf::ForOp, scf::IfOp, scf::IndexSwitchOp,
             scf::WhileOp>(step))
      return false;
  }
  return true;
}

static Fusion fuse(CastOp cast, bool inControlFlow) {
  OpOperand *consumer = findOnlyConsumer(cast);
  if (!consumer)
    return {nullptr, "several ops share its cast"};
  Operation *step = consumer->getOwner();
  if (cast.getKind() == Kind::Embedding)
    step = step->getParentOp();
  if (step->getBlock() != cast->getBlock() &&
      !(inControlFlow && isInControlFlowBelow(step, cast)))
    return {nullptr, inControlFlow ? "it is used in a region other than that "
                                     "of a sequential scf loop or branch"
                                   : "it is used inside control flow"};
  return cast.getKind() == Kind::Weight ? fuseGemm(cast, *consumer)
                                        : fuseLookup(cast, *consumer);
}

/// A fused op reads the gathered weight later than its cast did.
static void holdGathers(ArrayRef<std::pair<Value, Operation *>> readers) {
  llvm::MapVector<Operation *, Operation *> lastReaders;
  for (auto [stored, reader] : readers)
    if (auto wait = stored.getDefiningOp<GatherWaitOp>())
      for (Operation *user : wait.getToken().getUsers())
        if (Operation *last = lastReaders.lookup(user);
            isa<ReleaseOp>(user) &&
            (last ? last : user)->isBeforeInBlock(reader))
          lastReaders[user] = reader;
  // Only now, since after each move a comparison numbers the whole block again.
  for (auto [release, reader] : lastReaders)
    release->moveAfter(reader);
}

static remark::RemarkOpts describe(StringRef name) {
  return remark::RemarkOpts::name(name).category("diecast-fuse");
}

/// Of the parameter that a stored value is a form of.
static StringRef findName(Value stored) {
  if (auto wait = stored.getDefiningOp<GatherWaitOp>())
    stored = wait.getToken().getDefiningOp()->getOperand(
        cast<OpResult>(stored).getResultNumber());
  if (auto encode = stored.getDefiningOp<EncodeOp>())
    stored = encode.getSource();
  auto argument = dyn_cast<BlockArgument>(stored);
  auto entry = argument
                   ? dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp())
                   : nullptr;
  StringAttr name =
      entry ? getParameterName(entry, argument.getArgNumber()) : nullptr;
  return name ? name.getValue() : "";
}

namespace {

struct FusePass : diecast::impl::FusePassBase<FusePass> {
  using Base::Base;

  void runOnOperation() override {
    auto entries = enterStage(getOperation(), getArgument(), {"diecast-shard"});
    if (failed(forEachEntry(entries, [&](auto entry) { return run(entry); })))
      return signalPassFailure();
    int64_t unfused = 0;
    for (func::FuncOp entry : *entries)
      entry.walk(
          [&](CastOp cast) { unfused += cast.getUnfused().has_value(); });
    reportStatistics(
        *this, getOperation().getLoc(),
        {{"products", countOps<FusedGemmOp>(*entries), "Fused GEMMs"},
         {"lookups", countOps<LookupOp>(*entries), "Fused lookups"},
         {"unfused", unfused, "Weights and tables that are cast whole"}});
  }

  LogicalResult run(func::FuncOp entry) {
    SmallVector<std::pair<Value, Operation *>> readers;
    SmallVector<CastOp> casts;
    entry.walk([&](CastOp cast) { casts.push_back(cast); });
    for (CastOp cast : casts) {
      if (cast.getKind() != Kind::Weight && cast.getKind() != Kind::Embedding)
        continue;
      Fusion fusion = fuse(cast, inControlFlow);
      if (fusion.fused) {
        readers.emplace_back(cast.getSource(), getTopLevelOp(fusion.fused));
        remark::passed(cast.getLoc(), describe("fused"))
            << remark::metric("op", fusion.fused->getName().getStringRef())
            << remark::metric("parameter", findName(cast.getSource()))
            << remark::metric(
                   "format",
                   cast.getSource().getType().getEncoding().format.getName());
        continue;
      }
      cast.setUnfused(fusion.obstacle);
      remark::missed(cast.getLoc(), describe("unfused"))
          << remark::metric("parameter", findName(cast.getSource()))
          << remark::reason("{0}", fusion.obstacle);
    }
    holdGathers(readers);
    simplifyDimsAndEraseDead(entry);
    return success();
  }
};

} // namespace
