// Places one reduce-scatter for each group and reduce dtype.

#include "Shard/Collectives.h"

#include "diecast/Dialect/Analysis/Groups.h"

using namespace mlir;
using namespace diecast;

namespace {

struct Member {
  const Parameter *parameter;
  OpOperand *result;
};

struct Group {
  std::string name;
  llvm::MapVector<Type, SmallVector<Member>> byDType;
  /// The first op before which all its gradients are complete.
  Operation *next = nullptr;
};

} // namespace

/// In the order in which they are complete.
static std::vector<Group> findGroups(func::FuncOp entry,
                                     ArrayRef<Parameter> parameters) {
  Gradients gradients = getGradients(entry);
  std::vector<Group> groups;
  llvm::StringMap<size_t> positions;
  for (const Parameter &parameter : parameters) {
    OpOperand *result = gradients.lookup(ParamOp(parameter.op).getTensorName());
    if (!result)
      continue;
    std::string name = getGroupName(parameter);
    if (positions.try_emplace(name, groups.size()).second)
      groups.push_back({.name = name, .next = &entry.front().front()});
    Group &group = groups[positions[name]];
    group.byDType[getElementTypeOrSelf(result->get())].push_back(
        {&parameter, result});
    if (Operation *source = result->get().getDefiningOp();
        source && !source->isBeforeInBlock(group.next))
      group.next = source->getNextNode();
  }
  llvm::sort(groups, [](const Group &a, const Group &b) {
    return a.next == b.next ? a.name < b.name : a.next->isBeforeInBlock(b.next);
  });
  return groups;
}

static ReduceStartOp createStart(OpBuilder &builder, StringRef group,
                                 ArrayRef<Member> members) {
  SmallVector<StringRef> names;
  SmallVector<Value> gradients;
  for (auto [parameter, result] : members) {
    names.push_back(parameter->names.front());
    gradients.push_back(result->get());
  }
  return ReduceStartOp::create(builder, gradients.front().getLoc(),
                               builder.getType<TokenType>(), group,
                               builder.getStrArrayAttr(names), gradients);
}

static void createWait(OpBuilder &builder, ReduceStartOp start,
                       ArrayRef<Member> members) {
  SmallVector<Type> masters;
  for (const Member &member : members)
    masters.push_back(member.parameter->argument.getType());
  auto means = ReduceWaitOp::create(builder, start.getLoc(), masters, start);
  for (auto [member, mean] : llvm::zip(members, means.getResults()))
    member.result->set(mean);
}

void diecast::placeReductions(func::FuncOp entry,
                              ArrayRef<Parameter> parameters) {
  OpBuilder builder(entry.getContext());
  SmallVector<ReduceStartOp> inFlight;
  SmallVector<ArrayRef<Member>> waiting;
  auto waitForAll = [&] {
    for (auto [start, members] : llvm::zip(inFlight, waiting))
      createWait(builder, start, members);
    inFlight.clear();
    waiting.clear();
  };
  std::vector<Group> groups = findGroups(entry, parameters);
  for (const Group &group : groups) {
    // One group is in flight while the next one's gradients are computed.
    builder.setInsertionPoint(group.next);
    waitForAll();
    for (const auto &[type, members] : group.byDType) {
      inFlight.push_back(createStart(builder, group.name, members));
      waiting.push_back(members);
    }
  }
  builder.setInsertionPoint(entry.front().getTerminator());
  waitForAll();
}
