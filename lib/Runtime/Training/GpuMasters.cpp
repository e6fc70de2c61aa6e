// Keeps a rank's masters in the caller's memory on its GPU.

#include "Training/GpuMasters.h"

#include "CUDA/Pointers.h"
#include "diecast/Support/Text.h"

namespace diecast::cuda {

using namespace schedule;

GpuMasters::GpuMasters(const Fabric &fabric, int64_t rank,
                       const Masters &masters, std::span<void *const> places)
    : fabric(fabric), rank(rank), device(*fabric.getRank(rank).device),
      driver(device.driver), masters(masters),
      trainable(findTrainable(fabric.schedule)), kernels(device),
      sum(device, "the masters' hash"),
      fetched(device, "a hash", DeviceMemory::Place::Pinned),
      copies(device.createStream()) {
  if (places.size() != trainable.size())
    throw Error(concat("expected places for ", trainable.size(),
                       " masters, found ", places.size()));
  Device::Scope scope(device);
  for (size_t i = 0; i < places.size(); ++i)
    if (const std::string &name =
            fabric.schedule.parameters[trainable[i]].names.front();
        masters.getStretch(trainable[i], rank).bytes > 0 &&
        findPlace(device, name, places[i]) != Place::Device)
      throw Error(concat("expected memory of GPU ", device.getOrdinal(),
                         " for the master '", name, "', found the host's"));
  sum.reserve(sizeof(uint64_t));
  fetched.reserve(sizeof(uint64_t));
}

Masters::Link GpuMasters::getLink() const {
  auto copy = [this](auto function, auto to, auto from, int64_t bytes) {
    if (bytes == 0)
      return;
    Device::Scope scope(device);
    const char *action = "copy a master";
    driver.check(driver.cuCtxSynchronize(), action);
    driver.check(function(to, from, bytes, copies.get()), action);
    driver.check(driver.cuStreamSynchronize(copies.get()), action);
  };
  return {.download =
              [=, this](std::byte *to, const std::byte *from, int64_t bytes) {
                copy(driver.cuMemcpyDtoHAsync, to,
                     std::bit_cast<CUdeviceptr>(from), bytes);
              },
          .upload =
              [=, this](std::byte *to, const std::byte *from, int64_t bytes) {
                copy(driver.cuMemcpyHtoDAsync, std::bit_cast<CUdeviceptr>(to),
                     from, bytes);
              }};
}

uint64_t GpuMasters::hash(CUstream stream) const {
  Device::Scope scope(device);
  const char *action = "hash the masters";
  driver.check(driver.cuMemsetD32Async(
                   sum.get(), 0, sizeof(uint64_t) / sizeof(uint32_t), stream),
               action);
  training::Hash work{.sum = std::bit_cast<long long *>(sum.get())};
  for (ParameterId id : trainable) {
    work.values = masters.get(id, rank);
    work.type = fabric.schedule.parameters[id].storage.format.element;
    work.count = masters.getStretch(id, rank).count;
    kernels.queue(work, stream);
    work.first += work.count;
  }
  driver.check(driver.cuMemcpyDtoHAsync(fetched.getPointer(), sum.get(),
                                        sizeof(uint64_t), stream),
               action);
  driver.check(driver.cuStreamSynchronize(stream), action);
  return *reinterpret_cast<const uint64_t *>(fetched.getPointer());
}

} // namespace diecast::cuda
