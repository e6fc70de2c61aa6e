// Brings new weights to a session's GPUs, from wherever each tensor lies.

#include "Weights/GpuLoader.h"

#include "CUDA/Pointers.h"
#include "Weights/GpuEncoder.h"
#include "Weights/Replace.h"

namespace diecast::cuda {

using namespace schedule;

/// This process's, by ordinal.
static std::map<int, const Device *> listDevices(const Fabric &fabric,
                                                 const World &world) {
  std::map<int, const Device *> devices;
  for (int64_t rank : world.getLocalRanks()) {
    const Device *device = fabric.getRank(rank).device;
    devices[device->getOrdinal()] = device;
  }
  return devices;
}

static auto createDownload(const Device &device) {
  return [&device, stream = std::shared_ptr(device.createStream())](
             void *to, const std::byte *from, int64_t bytes) {
    Device::Scope scope(device);
    const Driver &driver = device.driver;
    const char *action = "copy a weight from the GPU";
    driver.check(driver.cuMemcpyDtoHAsync(to, std::bit_cast<CUdeviceptr>(from),
                                          bytes, stream.get()),
                 action);
    driver.check(driver.cuStreamSynchronize(stream.get()), action);
  };
}

void locateWeights(const Fabric &fabric, const World &world,
                   std::span<void *const> streams, Checkpoint &tensors) {
  const Driver &driver = fabric.getDriver();
  const std::vector<int64_t> &ranks = world.getLocalRanks();
  // Loading has to wait for its reports anyway, so an event would gain nothing.
  for (size_t i = 0; i < ranks.size(); ++i) {
    Device::Scope scope(*fabric.getRank(ranks[i]).device);
    driver.check(driver.cuStreamSynchronize(
                     streams.empty() ? CU_STREAM_LEGACY
                                     : static_cast<CUstream>(streams[i])),
                 "finish the work that is queued before the weights");
  }
  std::map<int, decltype(LentMemory::download)> downloads;
  for (auto [ordinal, device] : listDevices(fabric, world))
    downloads[ordinal] = createDownload(*device);
  const Device &first = *fabric.getRank(ranks.front()).device;
  Device::Scope scope(first);
  for (auto &[name, tensor] : tensors.tensors) {
    LentMemory &memory = *tensor.memory;
    auto [place, ordinal] =
        locate(driver, tensor.bytes > 0 ? memory.data : nullptr);
    if (place != Place::Device)
      continue;
    if (!downloads.contains(ordinal))
      refuseOtherGpu(first, name, ordinal);
    memory.device = ordinal;
    memory.download = downloads[ordinal];
  }
}

/// Whether writing the masters could change `tensor` before it has been read.
static bool liesInMasters(const SavedTensor &tensor, const Masters &masters) {
  auto overlaps = [&](const FileTensor &each) {
    return each.memory && masters.overlaps(each.memory->data, each.bytes);
  };
  return std::ranges::any_of(tensor.getParts(), [&](const SavedPart &part) {
    return overlaps(part.codes) || (part.scales && overlaps(*part.scales));
  });
}

/// The parameters that each GPU encodes, by its ordinal. Collective.
static std::map<int, std::vector<ParameterId>>
assignParameters(const Schedule &schedule, const FoundWeights &found,
                 const Masters &masters, World &world) {
  std::vector<ParameterId> trainable = findTrainable(schedule);
  // The values of a master that is on the host have to cross anyway.
  auto needsHost = [&](ParameterId id) {
    return std::ranges::binary_search(trainable, id) &&
           (masters.isOnHost() || liesInMasters(*found.tensors[id], masters));
  };
  std::vector<std::optional<int>> devices(schedule.parameters.size());
  std::vector<int64_t> onHost;
  for (ParameterId id = 0; id < devices.size(); ++id) {
    if (found.tensors[id] && !needsHost(id))
      devices[id] = GpuEncoder::findDevice(*found.tensors[id]);
    onHost.push_back(!devices[id]);
  }
  // The host's encoders share maxima, so if one process uses them all must.
  world.reduceSum(onHost);
  std::map<int, std::vector<ParameterId>> assigned;
  for (ParameterId id = 0; id < devices.size(); ++id)
    if (!onHost[id])
      assigned[*devices[id]].push_back(id);
  return assigned;
}

/// The GPU that has a resident in exactly the model's dtype, if one does.
static std::optional<int> findResident(const Schedule &schedule,
                                       const FoundWeights &found,
                                       size_t position) {
  const std::optional<SavedTensor> &tensor =
      found.tensors[schedule.parameters.size() + position];
  DType type = schedule.buffers[schedule.residents[position].buffer].type;
  return tensor && tensor->getElementType().type == type &&
                 tensor->getParts().size() == 1
             ? GpuEncoder::findDevice(*tensor)
             : std::nullopt;
}

static void writeResidents(const Fabric &fabric, const World &world,
                           const FoundWeights &found, const Weights &host,
                           int64_t rank) {
  const Schedule &schedule = fabric.schedule;
  const Device &device = *fabric.getRank(rank).device;
  const Driver &driver = device.driver;
  Device::Scope scope(device);
  Owned<CUstream> stream = device.createStream();
  const char *action = "copy a buffer of the model to the GPU";
  for (size_t i = 0; i < schedule.residents.size(); ++i) {
    const auto &tensor = found.tensors[schedule.parameters.size() + i];
    int64_t bytes = host.getResidentExtent(i).bytes;
    if (!tensor || bytes == 0)
      continue;
    CUdeviceptr to = fabric.getResident(i, rank);
    if (std::optional<int> ordinal = findResident(schedule, found, i))
      driver.check(driver.cuMemcpyPeerAsync(
                       to, device.getContext(),
                       std::bit_cast<CUdeviceptr>(
                           tensor->getParts().front().codes.memory->data),
                       listDevices(fabric, world)[*ordinal]->getContext(),
                       bytes, stream.get()),
                   action);
    else
      driver.check(driver.cuMemcpyHtoDAsync(to, host.getResident(i), bytes,
                                            stream.get()),
                   action);
  }
  driver.check(driver.cuStreamSynchronize(stream.get()), action);
}

LoadReport loadWeights(const Fabric &fabric, const FoundWeights &found,
                       World &world, const ThreadPool &pool,
                       const Masters &masters, bool keepsOld,
                       const Upload &upload) {
  const Schedule &schedule = fabric.schedule;
  auto assigned = assignParameters(schedule, found, masters, world);
  std::deque<GpuEncoder> encoders;
  EncodedElsewhere elsewhere;
  world.together([&] {
    for (const auto &[ordinal, ids] : assigned)
      encoders
          .emplace_back(fabric, world.getLocalRanks(),
                        *listDevices(fabric, world)[ordinal], found, ids)
          .check(elsewhere);
  });
  for (size_t i = 0; i < schedule.residents.size(); ++i)
    if (findResident(schedule, found, i))
      elsewhere[schedule.parameters.size() + i] = {};

  HostWeights host(fabric.layout, world);
  NewMasters newMasters(schedule, fabric.layout, world, masters, keepsOld);
  LoadReport report =
      diecast::loadWeights(schedule, found, *host.weights, world, pool,
                           &newMasters.get(), elsewhere);

  // Only a fault of a GPU can stop the rest. No rank goes on, and reads
  // another's rows, until all are written.
  std::vector<ParameterId> fromHost;
  for (ParameterId id = 0; id < schedule.parameters.size(); ++id)
    if (found.tensors[id] && !elsewhere.contains(id))
      fromHost.push_back(id);
  world.together([&] {
    std::ranges::for_each(encoders, &GpuEncoder::write);
    upload(*host.weights, fromHost);
    for (int64_t rank : world.getLocalRanks())
      writeResidents(fabric, world, found, *host.weights, rank);
    // Masters come last, since other weights may be read from them.
    for (const GpuEncoder &encoder : encoders)
      encoder.writeMasters(masters);
    newMasters.commit(found, elsewhere);
    std::ranges::for_each(encoders, &GpuEncoder::finish);
  });
  return report;
}

} // namespace diecast::cuda
