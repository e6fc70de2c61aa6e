// Looks through the annotations of upstream's shard dialect.

#include "diecast/Dialect/Analysis/Shardings.h"

#include "diecast/Dialect/Analysis/Program.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "mlir/Dialect/Shard/IR/ShardOps.h"

using namespace mlir;
using namespace diecast;

bool diecast::isSharding(Operation *op) {
  return isa<shard::ShardOp, shard::ShardingOp>(op);
}

static void drop(func::FuncOp entry, function_ref<bool(Value)> isChosen) {
  entry.walk([&](shard::ShardOp op) {
    if (!isChosen(op.getSrc()))
      return;
    op.replaceAllUsesWith(op.getSrc());
    op.erase();
  });
  entry.walk([](shard::ShardingOp op) {
    if (op.use_empty())
      op.erase();
  });
}

void diecast::dropWeightShardings(func::FuncOp entry) {
  drop(entry, [&](Value value) {
    Value root = getViewRoot(value);
    auto argument = dyn_cast<BlockArgument>(root);
    return argument ? argument.getOwner() == &entry.front() &&
                          getParameterName(entry, argument.getArgNumber())
                    : !!root.getDefiningOp<arith::ConstantOp>();
  });
}

void diecast::dropShardings(func::FuncOp entry) {
  drop(entry, [](Value) { return true; });
}
