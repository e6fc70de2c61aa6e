// Brings a rank's rows of the mean gradients to the caller's memory on its GPU.

#include "Training/GpuGradients.h"

#include "CUDA/Pointers.h"
#include "Training/Masters.h"
#include "diecast/Support/Text.h"

namespace diecast::cuda {

using namespace schedule;

GpuGradients::GpuGradients(const Fabric &fabric,
                           const std::deque<GpuExecutor> &executors,
                           Gradients &host)
    : fabric(fabric), executors(executors), executor(executors.front()),
      device(*fabric.getRank(executor.getRank()).device), host(host),
      trainable(findTrainable(fabric.schedule)) {}

int64_t GpuGradients::getBytes(ParameterId id, int64_t rank) const {
  return countBytes(fabric.schedule.parameters[id].storage.format.element,
                    fabric.layout.getRows(id, rank).count);
}

void GpuGradients::setDestinations(size_t position,
                                   std::span<void *const> destinations) {
  host.checkCount(destinations);
  int64_t rank = executors[position].getRank();
  const Device &own = *fabric.getRank(rank).device;
  Device::Scope scope(own);
  std::string onGpu, onHost;
  for (size_t i = 0; i < destinations.size(); ++i) {
    if (getBytes(trainable[i], rank) == 0)
      continue;
    std::string name =
        "grad." + fabric.schedule.parameters[trainable[i]].names.front();
    bool isOnGpu = findPlace(own, name, destinations[i]) == Place::Device;
    (isOnGpu ? onGpu : onHost) = name;
  }
  if (onGpu.empty()) {
    addresses.clear();
    return host.setDestinations(position, destinations);
  }
  if (!onHost.empty())
    throw Error(concat("'", onGpu, "' goes to the GPU, but '", onHost,
                       "' to the host; put all the gradients in one place"));
  if (executors.size() > 1)
    throw Error(concat("'", onGpu,
                       "' goes to a GPU, which needs a process for "
                       "each rank; start those, or put it on the host"));
  if (!kernels)
    kernels.emplace(device);
  host.setDestinations(position, {});
  addresses.resize(fabric.schedule.parameters.size());
  for (size_t i = 0; i < destinations.size(); ++i)
    addresses[trainable[i]] = std::bit_cast<CUdeviceptr>(destinations[i]);
}

void GpuGradients::store(const Gradient &gradient, CUdeviceptr sums,
                         float divisor) const {
  ParameterId id = gradient.parameter;
  Device::Scope scope(device);
  kernels->queue(
      training::Quotients{
          .sums = std::bit_cast<const void *>(sums),
          .reduce = fabric.schedule.buffers[gradient.buffer].type,
          .count = fabric.layout.getRows(id, executor.getRank()).count,
          .divisor = divisor,
          .results = std::bit_cast<void *>(addresses[id]),
          .type = fabric.schedule.parameters[id].storage.format.element},
      executor.getComputeStream());
}

void GpuGradients::upload(ParameterId id) const {
  Device::Scope scope(device);
  executor.upload(addresses[id], host.getResult(0, id),
                  getBytes(id, executor.getRank()));
}

void GpuGradients::download() const {
  for (ParameterId id : trainable)
    executor.download(host.getResult(0, id), addresses[id],
                      getBytes(id, executor.getRank()));
}

} // namespace diecast::cuda
