// Queues one rank's uploads, gathers and launches.

#include "Runtime/Cuda/GpuPlayer.h"

#include "Runtime/Backend.h"
#include "Runtime/Watchdog.h"
#include "diecast/Support/Arithmetic.h"

#include <cstring>
#include <numeric>
#include <utility>

namespace diecast::cuda {

using namespace schedule;

/// A kernel waits only for copies that are already queued, which need no other
/// rank to be running, and so a long wait is a fault.
constexpr double longestFlagWaitSeconds = 10;

// A copy within one card may be done by a kernel, which blocks that wait for
// its flag could keep off every multiprocessor. Copies between cards have
// engines of their own.
GpuPlayer::GpuPlayer(const Fabric &fabric, int64_t rank)
    : fabric(fabric), schedule(fabric.schedule), rank(rank),
      device(*fabric.getRank(rank).device), driver(device.driver),
      waitsForWholeGathers(fabric.getMode() == GatherMode::Collective ||
                           !fabric.hasCardToItself(rank)),
      inputs(device, "inputs"), activations(device, "activations"),
      staging(device, "staging"), tables(device, "tables"),
      compute(device.createStream()), transfer(device.createStream()),
      vacated(device.createEvent()), outputs(schedule.outputs.size()) {
  freshStatus.timeoutNanoseconds =
      1e9 * std::min(readTimeout(defaultTimeout), longestFlagWaitSeconds);
  for (size_t i = 0; i < schedule.groups.size(); ++i)
    gathers.push_back({device.createEvent()});
  addresses.buffers.resize(schedule.buffers.size());
  addresses.epoch = &epoch;
  for (size_t i = 0; i < schedule.residents.size(); ++i)
    addresses.buffers[schedule.residents[i].buffer] =
        fabric.getResident(i, rank);
}

/// On the compute stream: cuMemcpyHtoD can return before its bytes arrive, and
/// these streams would not wait for it.
void GpuPlayer::upload(CUdeviceptr destination, const void *source,
                       int64_t bytes) {
  if (bytes > 0)
    driver.check(
        driver.cuMemcpyHtoDAsync(destination, source, bytes, compute.get()),
        "copy to the GPU");
}

void GpuPlayer::download(void *destination, CUdeviceptr source,
                         int64_t bytes) const {
  if (bytes == 0)
    return;
  device.select();
  const char *action = "copy from the GPU";
  driver.check(
      driver.cuMemcpyDtoHAsync(destination, source, bytes, compute.get()),
      action);
  driver.check(driver.cuStreamSynchronize(compute.get()), action);
}

void GpuPlayer::uploadParameters(const Weights &weights,
                                 std::span<const ParameterId> ids) {
  device.select();
  for (ParameterId id : ids) {
    const auto &[group, slot] = weights.getPlacement(id);
    const std::byte *source = weights.getBuffer(id, rank);
    CUdeviceptr destination = fabric.getBuffer(id, rank);
    upload(destination + slot.dataOffset, source + slot.dataOffset,
           weights.getDataBytes(id, group ? rank : 0));
    upload(destination + slot.scaleOffset, source + slot.scaleOffset,
           weights.getScaleBytes(id, group ? rank : 0));
  }
  finish();
}

void GpuPlayer::uploadWeights(const Weights &weights) {
  std::vector<ParameterId> all(schedule.parameters.size());
  std::iota(all.begin(), all.end(), 0);
  uploadParameters(weights, all);
  for (size_t i = 0; i < schedule.residents.size(); ++i)
    upload(fabric.getResident(i, rank), weights.getResident(i),
           weights.getResidentExtent(i).bytes);
  finish();
}

void GpuPlayer::placeBuffers(const BoundInputs &bound) {
  activations.reserve(plan->arenaBytes);
  for (size_t id = 0; id < plan->offsets.size(); ++id)
    if (plan->offsets[id])
      addresses.buffers[id] = activations.get() + *plan->offsets[id];

  std::vector<int64_t> offsets{0};
  for (const Input &input : schedule.inputs)
    offsets.push_back(offsets.back() +
                      roundUp(plan->getBytes(schedule, input.buffer),
                              DeviceMemory::alignment));
  inputs.reserve(offsets.back());
  for (size_t i = 0; i < schedule.inputs.size(); ++i) {
    BufferId id = schedule.inputs[i].buffer;
    addresses.buffers[id] = inputs.get() + offsets[i];
    upload(addresses.buffers[id], bound.data[i], plan->getBytes(schedule, id));
  }
  finish();

  for (size_t i = 0; i < outputs.size(); ++i)
    if (int64_t bytes = plan->getBytes(schedule, schedule.outputs[i].buffer);
        bytes > outputs[i].getSize())
      outputs[i] = Memory(bytes, "an output");
}

void GpuPlayer::prepare(std::shared_ptr<const GpuPlan> newPlan,
                        const BoundInputs &bound) {
  // A run that ended in an error may have left work queued.
  finish();
  plan = std::move(newPlan);
  placeBuffers(bound);
  staging.reserve(plan->stagingBytes);
  addresses.staging = staging.get();
  // The tables hold their own addresses, so if they move they are made again.
  do {
    addresses.tables = tables.get();
    program = bindProgram(fabric, *plan, rank, addresses);
  } while (tables.reserve(std::ssize(program.tables)));
  std::memcpy(program.tables.data(), &freshStatus, sizeof(freshStatus));
  upload(tables.get(), program.tables.data(), std::ssize(program.tables));
  finish();
  epoch = 0;
  statusIsFresh = true;
}

void GpuPlayer::start() {
  device.select();
  hasFetchedOutputs = false;
  epoch = uint32_t(epoch + 1);
  if (!std::exchange(statusIsFresh, false)) {
    upload(tables.get(), &freshStatus, sizeof(freshStatus));
    finish();
  }
}

// Everything waits only for what was queued before it. So a run cannot
// deadlock even where the two streams share one hardware queue.
void GpuPlayer::queue(size_t position) {
  device.select();
  const Step &step = schedule.steps[position];
  if (const auto *planned = std::get_if<LaunchPlan>(&plan->steps[position]))
    launch(*planned, program.steps[position]);
  else if (const auto *start = std::get_if<GatherStart>(&step))
    startGather(start->group, program.steps[position].copies);
  else if (const auto *release = std::get_if<Release>(&step))
    waitForGather(release->group);
  else if (const auto *wait = std::get_if<GatherWait>(&step);
           wait && waitsForWholeGathers)
    waitForGather(wait->group);
}

void GpuPlayer::startGather(GroupId group, const std::vector<Copy> &copies) {
  if (copies.empty())
    return;
  const char *action = "start a gather";
  driver.check(driver.cuEventRecord(vacated.get(), compute.get()), action);
  driver.check(driver.cuStreamWaitEvent(transfer.get(), vacated.get(), 0),
               action);
  for (const Copy &copy : copies)
    queueCopy(copy);
  driver.check(driver.cuEventRecord(gathers[group].done.get(), transfer.get()),
               action);
  gathers[group].isPending = true;
}

void GpuPlayer::queueCopy(const Copy &copy) {
  if (fabric.gathersByNccl())
    return fabric.getCommunicator()->allGather(copy.source, copy.destination,
                                               copy.bytes, transfer.get());
  // The first works without peer access, and the second on an IPC mapping.
  driver.check(fabric.getMode() == GatherMode::Collective
                   ? driver.cuMemcpyPeerAsync(
                         copy.destination, device.getContext(), copy.source,
                         fabric.getRank(copy.owner).device->getContext(),
                         copy.bytes, transfer.get())
                   : driver.cuMemcpyDtoDAsync(copy.destination, copy.source,
                                              copy.bytes, transfer.get()),
               "copy a shard");
  // By default a memory barrier comes before the write.
  if (copy.flag)
    driver.check(driver.cuStreamWriteValue32(transfer.get(), copy.flag, epoch,
                                             CU_STREAM_WRITE_VALUE_DEFAULT),
                 "raise a shard's flag");
}

void GpuPlayer::waitForGather(GroupId group) {
  if (std::exchange(gathers[group].isPending, false))
    driver.check(
        driver.cuStreamWaitEvent(compute.get(), gathers[group].done.get(), 0),
        "wait for a gather");
}

void GpuPlayer::launch(const LaunchPlan &planned, BoundStep &bound) {
  const Kernel &kernel = schedule.kernels[planned.kernel];
  driver.check(driver.cuLaunchKernel(device.getFunction(planned.kernel),
                                     planned.blocks, 1, 1, kernel.threads, 1, 1,
                                     kernel.sharedBytes, compute.get(),
                                     bound.arguments.data(), nullptr),
               "launch a kernel");
}

void GpuPlayer::finish() {
  device.select();
  for (CUstream stream : {compute.get(), transfer.get()})
    driver.check(driver.cuStreamSynchronize(stream), "finish the GPU's work");
}

std::optional<std::string> GpuPlayer::findFailure() {
  uint64_t failure = gpuabi::Status::noFailure;
  if (driver.cuCtxSetCurrent(device.getContext()) ||
      driver.cuMemcpyDtoHAsync(&failure,
                               tables.get() + offsetof(gpuabi::Status, failure),
                               sizeof(failure), compute.get()))
    return std::nullopt;
  statusIsFresh = driver.cuStreamSynchronize(compute.get()) == CUDA_SUCCESS &&
                  failure == gpuabi::Status::noFailure;
  if (failure == gpuabi::Status::noFailure)
    return std::nullopt;
  size_t step = failure >> 32;
  const auto *planned = step < plan->steps.size()
                            ? std::get_if<LaunchPlan>(&plan->steps[step])
                            : nullptr;
  if (!planned)
    return "a kernel failed, and did not say which";
  return describeFailure(schedule.kernels[planned->kernel], uint32_t(failure),
                         std::get<Launch>(schedule.steps[step]).place);
}

std::vector<TensorView> GpuPlayer::getOutputs() const {
  std::vector<TensorView> views;
  views.reserve(outputs.size());
  for (const Memory &memory : outputs)
    views.push_back(plan->viewOutput(schedule, views.size(), memory.get()));
  if (hasFetchedOutputs)
    return views;
  for (size_t i = 0; i < outputs.size(); ++i)
    download(outputs[i].get(), getAddress(schedule.outputs[i].buffer),
             views[i].getByteSize());
  hasFetchedOutputs = true;
  return views;
}

} // namespace diecast::cuda
