// Fuses casts into the ops that use them, or says why it cannot.

#include "diecast/Dialect/Transforms/Passes.h"

#include "Fuse/Fusions.h"
#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/Analysis/Program.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "mlir/IR/Remarks.h"

using namespace mlir;
using namespace diecast;

namespace diecast {
#define GEN_PASS_DEF_FUSEPASS
#include "diecast/Dialect/Transforms/Passes.h.inc"
} // namespace diecast

static Fusion fuse(CastOp cast) {
  OpOperand *consumer = findOnlyConsumer(cast);
  if (!consumer)
    return {nullptr, "several ops share its cast"};
  Operation *step = consumer->getOwner();
  if (cast.getKind() == Kind::Embedding)
    step = step->getParentOp();
  if (step->getBlock() != cast->getBlock())
    return {nullptr, "it is used inside control flow"};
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

namespace {

struct FusePass : diecast::impl::FusePassBase<FusePass> {
  using Base::Base;

  void runOnOperation() override {
    auto entries = enterStage(getOperation(), getArgument(), {"diecast-shard"});
    if (failed(forEachEntry(entries, [&](auto entry) { return run(entry); })))
      signalPassFailure();
  }

  LogicalResult run(func::FuncOp entry) {
    SmallVector<std::pair<Value, Operation *>> readers;
    for (CastOp cast : llvm::to_vector(entry.getOps<CastOp>())) {
      if (cast.getKind() != Kind::Weight && cast.getKind() != Kind::Embedding)
        continue;
      Fusion fusion = fuse(cast);
      if (fusion.fused) {
        readers.emplace_back(cast.getSource(), fusion.fused);
        continue;
      }
      cast.setUnfused(fusion.obstacle);
      remark::missed(
          cast.getLoc(),
          remark::RemarkOpts::name("unfused").category("diecast-fuse"))
          << remark::reason("{0}", fusion.obstacle);
    }
    holdGathers(readers);
    simplifyDimsAndEraseDead(entry);
    return success();
  }
};

} // namespace
