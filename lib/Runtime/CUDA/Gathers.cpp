// Lists a rank's copies and shards, and counts the bytes that cross links.

#include "CUDA/Gathers.h"

#include <cmath>

namespace diecast::cuda {
namespace {

using namespace schedule;
using gpuabi::Shard;

Shard findSlot(const Fabric &fabric, ParameterId id, CUdeviceptr buffer) {
  const ShardLayout::Slot &slot = fabric.layout.getPlacement(id).slot;
  return {buffer + slot.dataOffset, buffer + slot.scaleOffset};
}

/// Scales that span ranks are on every rank, and so cross no link.
int64_t countOwnScaleBytes(const Fabric &fabric, ParameterId id,
                           int64_t owner) {
  return fabric.layout.getPlacement(id).slot.sharesScales
             ? 0
             : fabric.layout.getScaleBytes(id, owner);
}

class GatherBinder {
public:
  GatherBinder(const Fabric &fabric, int64_t rank, CUdeviceptr flags)
      : fabric(fabric), layout(fabric.layout), rank(rank),
        ranks(fabric.getSize()), flags(flags) {}

  BoundGather bind(const GatherPlan &gather, CUdeviceptr block) {
    if (fabric.getMode() == GatherMode::Collective)
      return bindAllGather(gather, block);
    BoundGather bound;
    for (const ParameterUse &use : gather.uses) {
      size_t before = bound.copies.size();
      bound.shards.push_back(bindShards(use, block, bound.copies));
      if (bound.copies.size() > before)
        bound.copies.back().completes = use.parameter;
    }
    return bound;
  }

private:
  BoundGather bindAllGather(const GatherPlan &gather, CUdeviceptr block) const {
    BoundGather bound;
    auto [offset, bytes] = layout.getExtent(gather.group);
    for (const ParameterUse &use : gather.uses) {
      ShardList &shards = bound.shards.emplace_back();
      for (int64_t owner = 0; owner < ranks; ++owner)
        shards.push_back(
            findSlot(fabric, use.parameter, block + owner * bytes));
    }
    if (bytes == 0)
      return bound;
    if (fabric.getCommunicator()) {
      bound.copies = {
          {block, fabric.getRank(rank).weights + offset, bytes, rank}};
      return bound;
    }
    for (int64_t turn = 1; turn <= ranks; ++turn) {
      int64_t owner = (rank + turn) % ranks;
      bound.copies.push_back({block + owner * bytes,
                              fabric.getRank(owner).weights + offset, bytes,
                              owner});
    }
    return bound;
  }

  /// Each rank begins with the next, so that they do not all crowd one owner.
  ShardList bindShards(const ParameterUse &use, CUdeviceptr block,
                       std::vector<Copy> &copies) {
    ParameterId id = use.parameter;
    Shard own = findSlot(fabric, id, fabric.getBuffer(id, rank));
    ShardList shards(ranks, own);
    for (int64_t turn = 1; turn < ranks; ++turn) {
      int64_t owner = (rank + turn) % ranks;
      int64_t dataBytes = layout.getDataBytes(id, owner);
      if (dataBytes == 0)
        continue;
      Shard source = findSlot(fabric, id, fabric.getBuffer(id, owner));
      Shard &shard = shards[owner] = source;
      if (use.offset) {
        shard.data = block + *use.offset + (turn - 1) * use.stride;
        shard.scales = shard.data + (source.scales - source.data);
        shard.ready = flags + owner * sizeof(uint32_t);
        // Unless there is padding between them, one copy takes both.
        int64_t scaleBytes = countOwnScaleBytes(fabric, id, owner);
        copies.push_back(
            {shard.data, source.data, dataBytes, owner, use.isForKeptSteps});
        if (source.scales == source.data + dataBytes)
          copies.back().bytes += scaleBytes;
        else if (scaleBytes)
          copies.push_back({shard.scales, source.scales, scaleBytes, owner,
                            use.isForKeptSteps});
        copies.back().flag = shard.ready;
      }
      if (layout.getPlacement(id).slot.sharesScales)
        shard.scales = own.scales;
    }
    flags += ranks * sizeof(uint32_t);
    return shards;
  }

  const Fabric &fabric;
  const WeightLayout &layout;
  int64_t rank;
  int64_t ranks;
  /// The first that is unused.
  CUdeviceptr flags;
};

} // namespace

int64_t countFlags(const Fabric &fabric) {
  int64_t parameters = 0;
  for (const Step &step : fabric.schedule.steps)
    if (const auto *start = std::get_if<GatherStart>(&step))
      parameters += std::ssize(fabric.schedule.groups[start->group].parameters);
  return parameters * fabric.getSize();
}

std::vector<BoundGather> bindGathers(const Fabric &fabric, const GpuPlan &plan,
                                     int64_t rank, CUdeviceptr staging,
                                     CUdeviceptr flags) {
  GatherBinder binder(fabric, rank, flags);
  std::vector<BoundGather> gathers;
  gathers.reserve(plan.gathers.size());
  for (const GatherPlan &gather : plan.gathers)
    gathers.push_back(binder.bind(gather, staging + gather.offset));
  return gathers;
}

ShardList findWhole(const Fabric &fabric, ParameterId id, int64_t rank) {
  return {findSlot(fabric, id, fabric.getBuffer(id, rank))};
}

static double countFetched(const Fabric &fabric, const GatherPlan &gather,
                           int64_t owner, bool runsKeptSteps) {
  if (fabric.getMode() == GatherMode::Collective)
    return fabric.layout.getExtent(gather.group).bytes;
  double bytes = 0;
  for (const ParameterUse &use : gather.uses)
    if (int64_t dataBytes = fabric.layout.getDataBytes(use.parameter, owner);
        dataBytes > 0 && (runsKeptSteps || !use.isForKeptSteps))
      bytes += (dataBytes + countOwnScaleBytes(fabric, use.parameter, owner)) *
               (use.offset ? 1 : use.passes);
  return bytes;
}

int64_t countLinkBytes(const Fabric &fabric, const GpuPlan &plan, int64_t rank,
                       bool runsKeptSteps) {
  double bytes = 0;
  for (int64_t owner = 0; owner < fabric.getSize(); ++owner)
    if (!fabric.shareGpu(rank, owner))
      for (const GatherPlan &gather : plan.gathers)
        bytes += countFetched(fabric, gather, owner, runsKeptSteps);
  return std::llround(bytes);
}

} // namespace diecast::cuda
