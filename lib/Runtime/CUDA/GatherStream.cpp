// Queues a gather's copies, and orders kernels after them.

#include "CUDA/GatherStream.h"

#include <utility>

namespace diecast::cuda {

GatherStream::GatherStream(const Fabric &fabric, const Device &device)
    : fabric(fabric), device(device), driver(device.driver),
      stream(device.createStream()), handover(device.createEvent()),
      groups(fabric.schedule.groups.size()),
      parameters(fabric.schedule.parameters.size()) {}

void GatherStream::start(schedule::GroupId group,
                         const std::vector<Copy> &copies, bool runsKeptSteps,
                         uint32_t epoch, CUstream compute) {
  bool hasBegun = false;
  for (const Copy &copy : copies) {
    if (copy.isForKeptSteps && !runsKeptSteps)
      continue;
    // Earlier kernels may still read the staging memory.
    if (!std::exchange(hasBegun, true))
      device.order(compute, get(), handover.get());
    queue(copy, epoch);
    if (copy.completes)
      expect(parameters[*copy.completes]);
  }
  if (hasBegun)
    expect(groups[group]);
}

void GatherStream::awaitAll(CUstream compute) {
  for (Arrival &group : groups)
    await(group, compute);
}

void GatherStream::expect(Arrival &arrival) {
  if (!arrival.event)
    arrival.event = device.createEvent();
  driver.check(driver.cuEventRecord(arrival.event.get(), get()),
               "start a gather");
  arrival.isPending = true;
}

void GatherStream::await(Arrival &arrival, CUstream compute) {
  if (std::exchange(arrival.isPending, false))
    driver.check(driver.cuStreamWaitEvent(compute, arrival.event.get(), 0),
                 "wait for a gather");
}

void GatherStream::queue(const Copy &copy, uint32_t epoch) {
  if (fabric.gathersByNccl())
    return fabric.getCommunicator()->allGather(copy.source, copy.destination,
                                               copy.bytes, get());
  // The first works without peer access, and the second on an IPC mapping.
  driver.check(fabric.getMode() == GatherMode::Collective
                   ? driver.cuMemcpyPeerAsync(
                         copy.destination, device.getContext(), copy.source,
                         fabric.getRank(copy.owner).device->getContext(),
                         copy.bytes, get())
                   : driver.cuMemcpyDtoDAsync(copy.destination, copy.source,
                                              copy.bytes, get()),
               "copy a shard");
  // By default a memory barrier comes before the write.
  if (copy.flag)
    driver.check(driver.cuStreamWriteValue32(get(), copy.flag, epoch,
                                             CU_STREAM_WRITE_VALUE_DEFAULT),
                 "raise a shard's flag");
}

} // namespace diecast::cuda
