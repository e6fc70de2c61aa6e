// Lists a rank's copies, and makes its launches' tables and arguments.

#include "Runtime/CUDA/Program.h"

#include "diecast/Artifact/GpuABI.h"
#include "diecast/Support/Arithmetic.h"

#include <bit>
#include <cmath>
#include <cstring>

namespace diecast::cuda {
namespace {

using namespace schedule;
using gpuabi::Shard;

class Binder {
public:
  Binder(const Fabric &fabric, const GpuPlan &plan, int64_t rank,
         const Addresses &addresses)
      : fabric(fabric), schedule(fabric.schedule), layout(fabric.layout),
        plan(plan), rank(rank), ranks(fabric.getSize()), addresses(addresses),
        shards(schedule.parameters.size()) {}

  Program run() {
    program.steps.resize(plan.steps.size());
    for (ParameterId id = 0; id < shards.size(); ++id)
      if (!layout.getPlacement(id).group)
        shards[id] = {findSlot(id, fabric.getBuffer(id, rank))};
    for (size_t i = 0; i < plan.steps.size(); ++i) {
      if (const auto *gather = std::get_if<GatherPlan>(&plan.steps[i]))
        bind(std::get<GatherStart>(schedule.steps[i]).group, *gather,
             program.steps[i].copies);
      if (const auto *launch = std::get_if<LaunchPlan>(&plan.steps[i]))
        bind(i, *launch, program.steps[i]);
    }
    program.linkBytes = std::llround(linkBytes);
    return std::move(program);
  }

private:
  /// Returns the address that `items` will have.
  template <typename Item>
  CUdeviceptr addTable(const std::vector<Item> &items) {
    int64_t offset = roundUp(std::ssize(program.tables), sizeof(CUtensorMap));
    size_t bytes = items.size() * sizeof(Item);
    program.tables.resize(offset + bytes);
    std::memcpy(program.tables.data() + offset, items.data(), bytes);
    return addresses.tables + offset;
  }

  Shard findSlot(ParameterId id, CUdeviceptr buffer) const {
    const ShardLayout::Slot &slot = layout.getPlacement(id).slot;
    return {buffer + slot.dataOffset, buffer + slot.scaleOffset};
  }

  void countFetch(int64_t owner, double bytes) {
    linkBytes += fabric.shareCard(rank, owner) ? 0 : bytes;
  }

  void bind(GroupId group, const GatherPlan &gather,
            std::vector<Copy> &copies) {
    CUdeviceptr block = addresses.staging + gather.offset;
    if (fabric.getMode() == GatherMode::Collective)
      return bindAllGather(group, block, copies);
    for (const ParameterUse &use : gather.uses) {
      size_t before = copies.size();
      bindShards(use, block, copies);
      if (copies.size() > before)
        copies.back().completes = use.parameter;
    }
  }

  void bindAllGather(GroupId group, CUdeviceptr block,
                     std::vector<Copy> &copies) {
    auto [offset, bytes] = layout.getExtent(group);
    for (ParameterId id : schedule.groups[group].parameters) {
      shards[id].clear();
      for (int64_t owner = 0; owner < ranks; ++owner)
        shards[id].push_back(findSlot(id, block + owner * bytes));
    }
    if (bytes == 0)
      return;
    for (int64_t turn = 1; turn <= ranks; ++turn) {
      int64_t owner = (rank + turn) % ranks;
      countFetch(owner, bytes);
      if (!fabric.getCommunicator())
        copies.push_back({block + owner * bytes,
                          fabric.getRank(owner).weights + offset, bytes,
                          owner});
    }
    if (fabric.getCommunicator())
      copies = {{block, fabric.getRank(rank).weights + offset, bytes, rank}};
  }

  /// Each rank begins with the next, so that they do not all crowd one owner.
  void bindShards(const ParameterUse &use, CUdeviceptr block,
                  std::vector<Copy> &copies) {
    ParameterId id = use.parameter;
    bool sharesScales = layout.getPlacement(id).slot.sharesScales;
    Shard own = findSlot(id, fabric.getBuffer(id, rank));
    shards[id].assign(ranks, own);
    CUdeviceptr flags = addresses.flags + usedFlags * sizeof(uint32_t);
    usedFlags += ranks;
    for (int64_t turn = 1; turn < ranks; ++turn) {
      int64_t owner = (rank + turn) % ranks;
      int64_t dataBytes = layout.getDataBytes(id, owner);
      if (dataBytes == 0)
        continue;
      int64_t scaleBytes = sharesScales ? 0 : layout.getScaleBytes(id, owner);
      Shard source = findSlot(id, fabric.getBuffer(id, owner));
      Shard &shard = shards[id][owner] = source;
      countFetch(owner,
                 (dataBytes + scaleBytes) * (use.offset ? 1 : use.passes));
      if (use.offset) {
        shard.data = block + *use.offset + (turn - 1) * use.stride;
        shard.scales = shard.data + (source.scales - source.data);
        shard.ready = flags + owner * sizeof(uint32_t);
        // Unless there is padding between them, one copy takes both.
        copies.push_back({shard.data, source.data, dataBytes, owner});
        if (source.scales == source.data + dataBytes)
          copies.back().bytes += scaleBytes;
        else if (scaleBytes)
          copies.push_back({shard.scales, source.scales, scaleBytes, owner});
        copies.back().flag = shard.ready;
      }
      // Every rank has these, so they need not cross a link.
      if (sharesScales)
        shard.scales = own.scales;
    }
  }

  /// Zero if there is no box or no row.
  CUtensorMap encodeMap(const Box &box, CUdeviceptr data, int64_t bytes) const {
    CUtensorMap map{};
    if (box.rows == 0 || bytes < box.pitch)
      return map;
    cuuint64_t extents[] = {cuuint64_t(box.pitch),
                            cuuint64_t(bytes / box.pitch)};
    cuuint64_t pitch = box.pitch;
    cuuint32_t boxExtents[] = {cuuint32_t(box.bytes), cuuint32_t(box.rows)};
    cuuint32_t elementStrides[] = {1, 1};
    const Driver &driver = fabric.getDriver();
    driver.check(driver.cuTensorMapEncodeTiled(
                     &map, CU_TENSOR_MAP_DATA_TYPE_UINT8, /*tensorRank=*/2,
                     std::bit_cast<void *>(data), extents, &pitch, boxExtents,
                     elementStrides, CU_TENSOR_MAP_INTERLEAVE_NONE,
                     box.bytes == 128 ? CU_TENSOR_MAP_SWIZZLE_128B
                                      : CU_TENSOR_MAP_SWIZZLE_64B,
                     CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                     CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
                 "encode a tensor map");
    return map;
  }

  CUdeviceptr addMaps(const Launch &step, const Kernel &kernel) {
    std::vector<CUtensorMap> maps(1);
    if (!step.inputs.empty())
      maps[0] = encodeMap(kernel.inputBox, addresses.buffers[step.inputs[0]],
                          plan.getBytes(schedule, step.inputs[0]));
    // Kernels do not know the number of ranks, so parameters vary fastest.
    for (int64_t owner = 0; owner < ranks; ++owner)
      for (auto [id, elements] : step.reads)
        maps.push_back(owner < std::ssize(shards[id])
                           ? encodeMap(kernel.shardBox, shards[id][owner].data,
                                       layout.getDataBytes(id, owner))
                           : CUtensorMap{});
    return addTable(maps);
  }

  /// In the order that GpuABI.h gives.
  void bind(size_t position, const LaunchPlan &launch, BoundStep &bound) {
    const auto &step = std::get<Launch>(schedule.steps[position]);
    const Kernel &kernel = schedule.kernels[launch.kernel];
    std::vector<uint64_t> &values = bound.values;
    for (const std::vector<BufferId> *list : {&step.inputs, &step.results})
      for (BufferId id : *list)
        values.push_back(addresses.buffers[id]);
    values.insert(values.end(), launch.sizes.begin(), launch.sizes.end());
    std::vector<size_t> epochs;
    for (auto [id, elements] : step.reads) {
      const auto &[group, slot] = layout.getPlacement(id);
      values.push_back(addTable(shards[id]));
      values.push_back(slot.rowsPerRank);
      values.push_back(group ? slot.getFirstRow(rank) : 0);
      epochs.push_back(values.size());
      values.emplace_back();
    }
    if (kernel.inputBox.rows || kernel.shardBox.rows)
      values.push_back(addMaps(step, kernel));
    values.push_back(addresses.status);
    values.push_back(position);
    for (size_t i = 0; i < values.size(); ++i)
      bound.arguments.push_back(std::ranges::count(epochs, i) ? addresses.epoch
                                                              : &values[i]);
  }

  const Fabric &fabric;
  const Schedule &schedule;
  const WeightLayout &layout;
  const GpuPlan &plan;
  int64_t rank;
  int64_t ranks;
  const Addresses &addresses;
  /// For each parameter, its table as of the step that is being bound.
  std::vector<std::vector<Shard>> shards;
  int64_t usedFlags = 0;
  double linkBytes = 0;
  Program program;
};

} // namespace

int64_t countFlags(const Fabric &fabric) {
  int64_t parameters = 0;
  for (const Step &step : fabric.schedule.steps)
    if (const auto *start = std::get_if<GatherStart>(&step))
      parameters += std::ssize(fabric.schedule.groups[start->group].parameters);
  return parameters * fabric.getSize();
}

Program bindProgram(const Fabric &fabric, const GpuPlan &plan, int64_t rank,
                    const Addresses &addresses) {
  return Binder(fabric, plan, rank, addresses).run();
}

} // namespace diecast::cuda
