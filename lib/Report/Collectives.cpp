// Reads the groups and reduce-scatters of a sharded function.

#include "Collectives.h"

#include "diecast/Numerics/ShardLayout.h"

#include <numeric>

using namespace mlir;
using namespace diecast;

std::string diecast::getShardName(Value shard) {
  if (auto encode = shard.getDefiningOp<EncodeOp>())
    shard = encode.getSource();
  auto argument = cast<BlockArgument>(shard);
  return getParameterName(
             cast<func::FuncOp>(argument.getOwner()->getParentOp()),
             argument.getArgNumber())
      .str();
}

int64_t diecast::getRowStep(const Report::Parameter &parameter) {
  return std::lcm(ShardLayout::getRowStep(parameter.encodings->gather),
                  parameter.columnWise
                      ? ShardLayout::getRowStep(*parameter.columnWise)
                      : 1);
}

std::vector<Report::Group> diecast::readGroups(ArrayRef<func::FuncOp> entries,
                                               const Report &report,
                                               int64_t alignment) {
  llvm::StringMap<const Report::Parameter *> parameters;
  for (const Report::Parameter &parameter : report.parameters)
    parameters[parameter.name] = &parameter;

  struct Members {
    SetVector<std::pair<const Report::Parameter *, Type>> shards;
    int64_t gathers = 0;
  };
  llvm::MapVector<StringRef, Members> found;
  for (func::FuncOp entry : entries) {
    llvm::StringMap<int64_t> gathers;
    for (GatherStartOp start : entry.getOps<GatherStartOp>()) {
      Members &members = found[start.getGroup()];
      members.gathers = std::max(members.gathers, ++gathers[start.getGroup()]);
      for (Value shard : start.getShards())
        members.shards.insert(
            {parameters[getShardName(shard)], shard.getType()});
    }
  }

  std::vector<Report::Group> groups;
  for (auto &[name, members] : found) {
    SetVector<StringRef> names;
    std::vector<Encoding> encodings;
    std::vector<int64_t> rowSteps;
    for (auto [parameter, type] : members.shards) {
      names.insert(parameter->name);
      encodings.push_back(cast<StoredType>(type).getEncoding());
      rowSteps.push_back(getRowStep(*parameter));
    }
    groups.push_back({name.str(),
                      {names.begin(), names.end()},
                      ShardLayout(encodings, rowSteps, report.ranks, alignment)
                          .getStride()});
    groups.back().gathers = members.gathers;
  }
  return groups;
}

std::vector<Report::Reduction> diecast::readReductions(func::FuncOp entry) {
  std::vector<Report::Reduction> reductions;
  for (ReduceStartOp start : entry.getOps<ReduceStartOp>()) {
    DType type = *getDType(start.getGradients().front().getType());
    auto names = start.getParameters().getAsValueRange<StringAttr>();
    Report::Reduction reduction{start.getGroup().str(),
                                std::string(getName(type)),
                                {names.begin(), names.end()}};
    for (Type gradient : start.getOperandTypes())
      reduction.bytes +=
          countBytes(type, cast<ShapedType>(gradient).getNumElements());
    reductions.push_back(std::move(reduction));
  }
  return reductions;
}
