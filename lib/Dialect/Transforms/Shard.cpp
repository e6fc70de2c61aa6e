// Shards parameters by rows, and places one gather for each group.

#include "diecast/Dialect/Transforms/Passes.h"

#include "Dialect/IR/Annotations.h"
#include "Dialect/Transforms/InputCheck.h"
#include "Dialect/Transforms/Program.h"
#include "Dialect/Transforms/Units.h"

using namespace mlir;
using namespace diecast;

namespace diecast {
#define GEN_PASS_DEF_SHARDPASS
#include "diecast/Dialect/Transforms/Passes.h.inc"
} // namespace diecast

/// The repeated block that a parameter is in: its path up to the first number.
static StringRef getGroupName(StringRef parameter) {
  StringRef rest = parameter;
  while (rest.contains('.')) {
    StringRef part;
    std::tie(part, rest) = rest.split('.');
    if (!part.empty() && llvm::all_of(part, llvm::isDigit))
      return parameter.drop_back(rest.size() + 1);
  }
  return ".";
}

namespace {

struct Group {
  SmallVector<Value> shards;
  /// The first and last steps that read a member.
  Operation *first = nullptr;
  Operation *last = nullptr;
};

struct ShardPass : diecast::impl::ShardPassBase<ShardPass> {
  using Base::Base;

  void runOnOperation() override {
    if (ranks < 1) {
      emitError(getOperation().getLoc())
          << "expected at least 1 rank, found " << ranks.getValue();
      return signalPassFailure();
    }
    auto entry =
        enterStage(getOperation(), getArgument(), {"diecast-layerwise-cast"});
    if (failed(entry))
      return signalPassFailure();
    auto parameters = getParameters(*entry);
    if (failed(parameters) || failed(checkRunnable(*entry)))
      return signalPassFailure();
    dissolveUnits(*entry);

    OpBuilder builder(entry->getBody());
    (*entry)->setAttr(annotation::ranks, builder.getI64IntegerAttr(ranks));
    DenseMap<Value, StringRef> groupNames;
    for (Parameter &parameter : *parameters)
      if (Value shard = shardParameter(builder, parameter))
        groupNames[shard] = getGroupName(parameter.op.getName());
    updateSignature(*entry);
    placeGathers(findGroups(*entry, groupNames));
  }

  /// Returns the shard that is sent, or null if the parameter stays whole.
  Value shardParameter(OpBuilder &builder, Parameter &parameter) {
    Value value = parameter.argument;
    auto stored = dyn_cast<StoredType>(value.getType());
    if (!stored)
      return {};
    bool isShard = !parameter.isBuffer && !stored.getShape().empty();
    value.setType(
        StoredType::get(&getContext(), stored.getEncoding(), isShard));
    ParamOp op = parameter.op;
    if (op.getGatherAttr() != op.getStorageAttr() && !value.use_empty()) {
      auto type = StoredType::get(&getContext(),
                                  op.getEncoding(op.getGatherAttr()), isShard);
      auto encode = EncodeOp::create(builder, op.getLoc(), type, value);
      value.replaceAllUsesExcept(encode, encode);
      value = encode;
    }
    return isShard ? value : nullptr;
  }

  /// In the order of their first use.
  static llvm::MapVector<StringRef, Group>
  findGroups(func::FuncOp entry, const DenseMap<Value, StringRef> &names) {
    llvm::MapVector<StringRef, Group> groups;
    DenseSet<Value> seen;
    entry.walk([&](CastOp cast) {
      Value shard = cast->getOperand(0);
      auto name = names.find(shard);
      if (name == names.end())
        return;
      Group &group = groups[name->second];
      if (seen.insert(shard).second)
        group.shards.push_back(shard);
      group.last = getTopLevelOp(cast);
      group.first = group.first ? group.first : group.last;
    });
    return groups;
  }

  void placeGathers(const llvm::MapVector<StringRef, Group> &groups) {
    Operation *previous = nullptr;
    for (const auto &[name, group] : groups) {
      Location loc = group.first->getLoc();
      // Starting under the previous group's work hides the transfer.
      OpBuilder builder(previous ? previous : group.first);
      auto start = GatherStartOp::create(
          builder, loc, builder.getType<TokenType>(), name, group.shards);
      SmallVector<Type> types;
      for (Value shard : group.shards)
        types.push_back(StoredType::get(
            &getContext(), cast<StoredType>(shard.getType()).getEncoding(),
            false));
      builder.setInsertionPoint(group.first);
      auto wait = GatherWaitOp::create(builder, loc, types, start);
      for (auto [shard, whole] : llvm::zip(group.shards, wait.getResults()))
        Value(shard).replaceAllUsesExcept(whole, start);
      builder.setInsertionPointAfter(group.last);
      ReleaseOp::create(builder, loc, start);
      previous = group.first;
    }
  }
};

} // namespace
