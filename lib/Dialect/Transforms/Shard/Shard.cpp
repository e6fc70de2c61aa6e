// Shards parameters by rows, and gives each the forms in which it is gathered.

#include "diecast/Dialect/Transforms/Passes.h"

#include "Shard/Collectives.h"
#include "diecast/Dialect/Analysis/Statistics.h"
#include "diecast/Dialect/Analysis/Uses.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "diecast/Dialect/Transforms/Cast/Units.h"

using namespace mlir;
using namespace diecast;

namespace diecast {
#define GEN_PASS_DEF_SHARDPASS
#include "diecast/Dialect/Transforms/Passes.h.inc"
} // namespace diecast

static void shardParameter(OpBuilder &builder, const Parameter &parameter,
                           Shards &shards) {
  Value argument = parameter.argument;
  auto stored = dyn_cast<StoredType>(argument.getType());
  if (!stored)
    return;
  bool isShard = !parameter.isBuffer && !stored.getShape().empty();
  auto getType = [&](const Encoding &encoding) -> Type {
    return StoredType::get(builder.getContext(), encoding, isShard);
  };
  argument.setType(getType(stored.getEncoding()));

  llvm::SmallDenseMap<Type, Value> forms{{argument.getType(), argument}};
  for (OpOperand *read :
       llvm::to_vector(llvm::make_pointer_range(argument.getUses()))) {
    Operation *reader = read->getOwner();
    Type type = getType(getGatheredEncoding(parameter.op, reader));
    Value &form = forms[type];
    if (!form)
      form = EncodeOp::create(builder, parameter.op->getLoc(), type, argument);
    read->set(form);
    if (auto cast = dyn_cast<CastOp>(reader))
      cast.removeChannelsAttr();
    if (isShard)
      shards[form] = &parameter;
  }
}

namespace {

struct ShardPass : diecast::impl::ShardPassBase<ShardPass> {
  using Base::Base;

  void runOnOperation() override {
    if (ranks < 1) {
      emitError(getOperation().getLoc())
          << "expected at least 1 rank, found " << ranks.getValue();
      return signalPassFailure();
    }
    auto entries =
        enterStage(getOperation(), getArgument(), {"diecast-layerwise-cast"});
    if (failed(forEachEntry(entries, [&](auto entry) { return run(entry); })))
      return signalPassFailure();
    reportStatistics(
        *this, getOperation().getLoc(),
        {{"gathers", countOps<GatherStartOp>(*entries), "All-gathers"},
         {"reductions", countOps<ReduceStartOp>(*entries), "Reduce-scatters"}});
  }

  LogicalResult run(func::FuncOp entry) {
    auto parameters = getParameters(entry);
    if (failed(parameters))
      return failure();
    dissolveUnits(entry);

    OpBuilder builder(entry.getBody());
    entry->setAttr(annotation::ranks, builder.getI64IntegerAttr(ranks));
    Shards shards;
    for (const Parameter &parameter : *parameters)
      shardParameter(builder, parameter, shards);
    placeGathers(entry, shards);
    placeReductions(entry, *parameters);
    updateSignature(entry);
    return success();
  }
};

} // namespace
