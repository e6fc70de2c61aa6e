// The GPU memory that a kernel needs besides its caller's buffers.

#include "LaunchMemory.h"

namespace diecast::cuda {

using gpuabi::Status;

/// A few thousand launches' worth, so that a model's tables all stay.
constexpr int64_t tableBytes = 1 << 20;

Place locate(const Device &device, const void *pointer) {
  std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  int type = 0, ordinal = 0;
  std::array<void *, 2> results{&type, &ordinal};
  device.driver.check(device.driver.cuPointerGetAttributes(
                          attributes.size(), attributes.data(), results.data(),
                          std::bit_cast<CUdeviceptr>(pointer)),
                      "find where a buffer is");
  return {type != 0,
          type == CU_MEMORYTYPE_DEVICE ? std::optional(ordinal) : std::nullopt};
}

void copyAndWait(const Driver &driver, CUdeviceptr to, const void *from,
                 int64_t bytes, CUstream stream) {
  const char *action = "copy to the GPU";
  driver.check(driver.cuMemcpyHtoDAsync(to, from, bytes, stream), action);
  driver.check(driver.cuStreamSynchronize(stream), action);
}

LaunchMemory::LaunchMemory(const Device &device)
    : device(device), ownStream(device.createStream()), tables(device),
      status(device, "status") {
  tables.reserve(tableBytes);
  status.reserve(sizeof(Status));
  resetStatus();
}

void LaunchMemory::resetStatus() {
  Status fresh;
  copyAndWait(device.driver, status.get(), &fresh, sizeof fresh,
              ownStream.get());
}

static schedule::Box getBox(std::span<const int64_t, 3> fields) {
  return {fields[0], fields[1], fields[2]};
}

void LaunchMemory::prepare(hostabi::Launch &launch,
                           std::span<const hostabi::Shard> shards,
                           CUstream stream) {
  std::vector<gpuabi::Shard> list;
  std::vector<CUtensorMap> maps{
      tables.getMap(getBox(launch.inputBox), launch.input, launch.inputBytes)};
  for (const hostabi::Shard &shard : shards) {
    list.push_back({uint64_t(shard.data), uint64_t(shard.scales)});
    maps.push_back(
        tables.getMap(getBox(launch.shardBox), shard.data, shard.dataBytes));
  }
  launch.status = int64_t(status.get());
  while (true) {
    launch.shards = int64_t(tables.add(list));
    if (launch.inputBox[0] || launch.shardBox[0])
      launch.maps = int64_t(tables.add(maps));
    if (tables.upload(stream))
      return;
    // The next upload goes over tables that kernels on any stream may still
    // read.
    device.driver.check(device.driver.cuCtxSynchronize(), "wait for the GPU");
  }
}

CUdeviceptr LaunchMemory::getScratch(int64_t slot, int64_t bytes) {
  DeviceMemory &memory =
      scratch.try_emplace(slot, device, "scratch").first->second;
  if (bytes > memory.getSize())
    memory.reserve(std::max(bytes, 2 * memory.getSize()));
  return memory.get();
}

bool LaunchMemory::takeFailure() {
  const Driver &driver = device.driver;
  const char *action = "wait for the GPU";
  uint64_t failure = 0;
  driver.check(driver.cuCtxSynchronize(), action);
  driver.check(driver.cuMemcpyDtoHAsync(&failure, status.get(), sizeof failure,
                                        ownStream.get()),
               action);
  driver.check(driver.cuStreamSynchronize(ownStream.get()), action);
  if (failure == Status::noFailure)
    return false;
  resetStatus();
  return true;
}

} // namespace diecast::cuda
