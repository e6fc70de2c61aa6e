// Lists a rank's copies and shards, and counts the bytes that cross links.

#include "CUDA/Gathers.h"

#include <cmath>

namespace diecast::cuda {
namespace {

using namespace schedule;
using gpuabi::Shard;

Shard findSlot(const Fabric &fabric, ParameterId id, CUdeviceptr buffer) {
  const ShardLayout::Slot &slot = fabric.layout.getPlacement(id).slot;
  return {buffer + slot.offsets[codesPlane], buffer + slot.offsets[scalePlane]};
}

/// The bytes of `owner`'s part of a plane that another rank has to fetch. A
/// plane that spans the rows is on every rank, and so crosses no link.
int64_t countRemoteBytes(const ShardLayout::Slot &slot, size_t plane,
                         int64_t owner) {
  return slot.planes[plane].spansRows ? 0 : slot.getStretch(plane, owner).bytes;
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
    const ShardLayout::Slot &slot = layout.getPlacement(id).slot;
    for (int64_t turn = 1; turn < ranks; ++turn) {
      int64_t owner = (rank + turn) % ranks;
      if (countRemoteBytes(slot, codesPlane, owner) == 0)
        continue;
      Shard source = findSlot(fabric, id, fabric.getBuffer(id, owner));
      Shard &shard = shards[owner] = source;
      if (use.offset) {
        shard.data = block + *use.offset + (turn - 1) * use.stride;
        shard.scales = shard.data + (source.scales - source.data);
        shard.ready = flags + owner * sizeof(uint32_t);
        for (size_t plane = 0, copied = copies.size();
             plane < slot.planes.size(); ++plane) {
          int64_t at = slot.offsets[plane] - slot.offsets.front();
          int64_t bytes = countRemoteBytes(slot, plane, owner);
          // Unless there is padding between two planes, one copy takes both.
          if (copies.size() > copied &&
              copies.back().source + copies.back().bytes == source.data + at)
            copies.back().bytes += bytes;
          else if (bytes > 0)
            copies.push_back({shard.data + at, source.data + at, bytes, owner,
                              use.isForKeptSteps});
        }
        copies.back().flag = shard.ready;
      }
      if (slot.planes.size() > scalePlane && slot.planes[scalePlane].spansRows)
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
  for (const ParameterUse &use : gather.uses) {
    if (use.isForKeptSteps && !runsKeptSteps)
      continue;
    const ShardLayout::Slot &slot =
        fabric.layout.getPlacement(use.parameter).slot;
    int64_t remote = 0;
    for (size_t plane = 0; plane < slot.planes.size(); ++plane)
      remote += countRemoteBytes(slot, plane, owner);
    bytes += remote * (use.offset ? 1 : use.passes);
  }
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
