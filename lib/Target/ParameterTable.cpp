// Lists a schedule's parameters, with their groups and reductions.

#include "ParameterTable.h"

using namespace mlir;
using namespace diecast;

using schedule::GroupId;
using schedule::ParameterId;

void ParameterTable::add(const Parameter &parameter) {
  ParamOp op = parameter.op;
  ParameterId id = result.parameters.size();
  ids[parameter.argument] = byName[op.getTensorName().getValue()] = id;
  if (cast<StoredType>(parameter.argument.getType()).getShard())
    sharded.insert(id);
  result.parameters.push_back(
      {parameter.names, op.getEncoding(op.getStorageAttr()),
       op.getEncoding(op.getGatherAttr()), op.getFailOnOverflow()});
}

ParameterId ParameterTable::addCopy(ParameterId id, Encoding gather) {
  schedule::Parameter copy = result.parameters[id];
  copy.gather = std::move(gather);
  copy.copyOf = copy.copyOf.value_or(id);
  result.parameters.push_back(std::move(copy));
  return result.parameters.size() - 1;
}

void ParameterTable::add(EncodeOp op) {
  ParameterId id = get(op.getSource());
  Encoding encoding = op.getType().getEncoding();
  ids[op] =
      encoding == result.parameters[id].gather ? id : addCopy(id, encoding);
}

GroupId ParameterTable::add(GatherStartOp op) {
  auto [group, isNew] = groups.try_emplace(op.getGroup(), result.groups.size());
  if (isNew) {
    result.groups.push_back({op.getGroup().str(), {}});
    // A group is one stretch of memory, so a shard cannot be in two.
    for (Value shard : op.getShards()) {
      ParameterId id = get(shard);
      if (!grouped.insert(id).second)
        id = addCopy(id, result.parameters[id].gather);
      result.groups.back().parameters.push_back(id);
    }
  }
  return ids[op] = group->second;
}

GroupId ParameterTable::add(GatherWaitOp op) {
  GroupId group = get(op.getToken());
  for (auto [whole, id] :
       llvm::zip(op.getResults(), result.groups[group].parameters))
    ids[whole] = id;
  return group;
}

schedule::ReductionId
ParameterTable::add(ReduceStartOp op, ArrayRef<schedule::BufferId> buffers) {
  schedule::Reduction reduction{op.getGroup().str(), {}};
  for (auto [name, buffer] :
       llvm::zip(op.getParameters().getAsValueRange<StringAttr>(), buffers))
    reduction.gradients.push_back({byName.at(name), buffer});
  result.reductions.push_back(std::move(reduction));
  return ids[op] = result.reductions.size() - 1;
}

void ParameterTable::groupUnread() {
  schedule::Group unread{":unread", {}};
  for (ParameterId id : sharded)
    if (!grouped.contains(id))
      unread.parameters.push_back(id);
  if (!unread.parameters.empty())
    result.groups.push_back(std::move(unread));
}
