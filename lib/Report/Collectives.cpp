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

std::vector<Report::Group> diecast::readGroups(func::FuncOp entry,
                                               const Report &report,
                                               int64_t alignment) {
  llvm::StringMap<const Report::Parameter *> parameters;
  for (const Report::Parameter &parameter : report.parameters)
    parameters[parameter.name] = &parameter;

  std::vector<Report::Group> groups;
  llvm::StringMap<size_t> positions;
  for (GatherStartOp start : entry.getOps<GatherStartOp>()) {
    if (!positions.try_emplace(start.getGroup(), groups.size()).second) {
      ++groups[positions[start.getGroup()]].gathers;
      continue;
    }
    SetVector<StringRef> names;
    std::vector<Encoding> encodings;
    std::vector<int64_t> rowSteps;
    for (Value shard : start.getShards()) {
      const Report::Parameter &parameter = *parameters[getShardName(shard)];
      names.insert(parameter.name);
      encodings.push_back(cast<StoredType>(shard.getType()).getEncoding());
      rowSteps.push_back(getRowStep(parameter));
    }
    groups.push_back({start.getGroup().str(),
                      {names.begin(), names.end()},
                      ShardLayout(encodings, rowSteps, report.ranks, alignment)
                          .getStride()});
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
