// Queues one rank's uploads, gathers and launches.

#include "Runtime/CUDA/GpuPlayer.h"

#include "Runtime/Backend.h"
#include "Support/Interruption.h"

#include <numeric>
#include <thread>
#include <utility>

namespace diecast::cuda {

using namespace schedule;

GpuPlayer::GpuPlayer(const Fabric &fabric, int64_t rank)
    : fabric(fabric), schedule(fabric.schedule), rank(rank),
      device(*fabric.getRank(rank).device), driver(device.driver),
      tensors(schedule, device, addresses.buffers),
      activations(device, "activations"), staging(device, "staging"),
      tables(device, "tables"), flags(device, "flags"),
      own(device.createStream()), transfer(device.createStream()),
      compute(own.get()), handover(device.createEvent()),
      status(device, own.get()), gathers(schedule.groups.size()),
      parameters(schedule.parameters.size()), outputs(schedule.outputs.size()) {
  addresses.buffers.resize(schedule.buffers.size());
  addresses.status = status.getAddress();
  addresses.epoch = &epoch;
  for (size_t i = 0; i < schedule.residents.size(); ++i)
    addresses.buffers[schedule.residents[i].buffer] =
        fabric.getResident(i, rank);
  std::vector<uint32_t> lowered(countFlags(fabric));
  flags.reserve(std::span(lowered).size_bytes());
  addresses.flags = flags.get();
  Device::Scope scope(device);
  upload(flags.get(), lowered.data(), std::span(lowered).size_bytes());
  finish();
}

/// Runs that were not waited for may still use its memory.
GpuPlayer::~GpuPlayer() {
  device.getDeleter(driver.cuStreamSynchronize)(own.get());
}

/// On the compute stream: cuMemcpyHtoD can return before its bytes arrive, and
/// these streams would not wait for it.
void GpuPlayer::upload(CUdeviceptr destination, const void *source,
                       int64_t bytes) {
  if (bytes > 0)
    driver.check(driver.cuMemcpyHtoDAsync(destination, source, bytes, compute),
                 "copy to the GPU");
}

void GpuPlayer::download(void *destination, CUdeviceptr source,
                         int64_t bytes) const {
  if (bytes == 0)
    return;
  Device::Scope scope(device);
  const char *action = "copy from the GPU";
  driver.check(driver.cuMemcpyDtoHAsync(destination, source, bytes, compute),
               action);
  driver.check(driver.cuStreamSynchronize(compute), action);
}

void GpuPlayer::uploadParameters(const Weights &weights,
                                 std::span<const ParameterId> ids) {
  Device::Scope scope(device);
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
  Device::Scope scope(device);
  std::vector<ParameterId> all(schedule.parameters.size());
  std::iota(all.begin(), all.end(), 0);
  uploadParameters(weights, all);
  for (size_t i = 0; i < schedule.residents.size(); ++i)
    upload(fabric.getResident(i, rank), weights.getResident(i),
           weights.getResidentExtent(i).bytes);
  finish();
}

void GpuPlayer::prepare(std::shared_ptr<const GpuPlan> newPlan,
                        BoundInputs inputs) {
  if (status.peek()) {
    finish();
    throw Error("an earlier call failed: " + takeFailure());
  }
  Device::Scope scope(device);
  plan = std::move(newPlan);
  activations.reserve(plan->arenaBytes);
  for (size_t id = 0; id < plan->offsets.size(); ++id)
    if (plan->offsets[id])
      addresses.buffers[id] = activations.get() + *plan->offsets[id];
  staging.reserve(plan->stagingBytes);
  addresses.staging = staging.get();
  tensors.setInputs(*plan, activations.get(), std::move(inputs));
}

void GpuPlayer::setOutputs(std::span<void *const> destinations) {
  Device::Scope scope(device);
  tensors.setOutputs(destinations);
}

void GpuPlayer::order(CUstream earlier, CUstream later) {
  const char *action = "order two streams";
  driver.check(driver.cuEventRecord(handover.get(), earlier), action);
  driver.check(driver.cuStreamWaitEvent(later, handover.get(), 0), action);
}

void GpuPlayer::moveTo(CUstream stream) {
  if (stream != compute)
    order(compute, stream);
  compute = stream;
}

/// New addresses of tensors change the launches' arguments, and seldom the
/// tables.
void GpuPlayer::bind() {
  if (plan == boundPlan && addresses == boundAddresses)
    return;
  boundPlan = nullptr;
  std::vector<std::byte> uploaded = std::exchange(program.tables, {});
  Program next;
  // Arguments hold the tables' addresses, so if those move they are made again.
  do {
    addresses.tables = tables.get();
    next = bindProgram(fabric, *plan, rank, addresses);
  } while (tables.reserve(std::ssize(next.tables)));
  if (next.tables != uploaded || addresses.tables != boundAddresses.tables)
    upload(tables.get(), next.tables.data(), std::ssize(next.tables));
  program = std::move(next);
  boundAddresses = addresses;
  boundPlan = plan;
}

void GpuPlayer::start(std::optional<CUstream> stream, bool repeatsInputs) {
  Device::Scope scope(device);
  hasFetchedOutputs = false;
  ++uncheckedRuns;
  moveTo(
      stream.value_or(tensors.isAnyOnDevice() ? CU_STREAM_LEGACY : own.get()));
  bind();
  epoch = uint32_t(epoch + 1);
  if (!repeatsInputs)
    tensors.queueInputs(compute);
}

// Everything waits only for what was queued before it. So a run cannot
// deadlock even where the two streams share one hardware queue.
void GpuPlayer::queue(size_t position) {
  Device::Scope scope(device);
  const Step &step = schedule.steps[position];
  if (const auto *planned = std::get_if<LaunchPlan>(&plan->steps[position])) {
    // CUDA does not see the order that flags give. It could run a kernel that
    // waits for one ahead of the copy that raises it.
    for (const ParameterRead &read : std::get<Launch>(step).reads)
      await(parameters[read.parameter]);
    launch(*planned, program.steps[position]);
  } else if (const auto *start = std::get_if<GatherStart>(&step)) {
    startGather(start->group, program.steps[position].copies);
  } else if (const auto *release = std::get_if<Release>(&step)) {
    await(gathers[release->group]);
  } else if (const auto *wait = std::get_if<GatherWait>(&step);
             wait && fabric.getMode() == GatherMode::Collective) {
    await(gathers[wait->group]);
  }
}

void GpuPlayer::end(bool isWaitedFor) {
  Device::Scope scope(device);
  for (Arrival &gather : gathers)
    await(gather);
  tensors.queueOutputs(compute);
  if (isWaitedFor)
    status.fetch(compute);
  else
    tensors.queueReports(status, compute);
  moveTo(own.get());
}

void GpuPlayer::breakOff() {
  // The tables may never have arrived.
  boundPlan = nullptr;
  program.tables.clear();
  Device::Scope scope(device);
  for (CUstream stream : {std::exchange(compute, own.get()), transfer.get()})
    driver.cuStreamSynchronize(stream);
  try {
    status.fetch(compute);
    driver.check(driver.cuStreamSynchronize(compute), "copy from the GPU");
    if (!status.peek())
      status.clear();
  } catch (const Error &) {
    // The device is lost, and the first error says why.
    return;
  }
}

void GpuPlayer::expect(Arrival &arrival) {
  if (!arrival.event)
    arrival.event = device.createEvent();
  driver.check(driver.cuEventRecord(arrival.event.get(), transfer.get()),
               "start a gather");
  arrival.isPending = true;
}

void GpuPlayer::await(Arrival &arrival) {
  if (std::exchange(arrival.isPending, false))
    driver.check(driver.cuStreamWaitEvent(compute, arrival.event.get(), 0),
                 "wait for a gather");
}

void GpuPlayer::startGather(GroupId group, const std::vector<Copy> &copies) {
  if (copies.empty())
    return;
  // Earlier kernels may still read the staging memory.
  order(compute, transfer.get());
  for (const Copy &copy : copies) {
    queueCopy(copy);
    if (copy.completes)
      expect(parameters[*copy.completes]);
  }
  expect(gathers[group]);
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

void GpuPlayer::launch(const LaunchPlan &planned, BoundStep &bound) {
  const Kernel &kernel = schedule.kernels[planned.kernel];
  driver.check(driver.cuLaunchKernel(device.getFunction(planned.kernel),
                                     planned.blocks, 1, 1, kernel.threads, 1, 1,
                                     kernel.sharedBytes, compute,
                                     bound.arguments.data(), nullptr),
               "launch a kernel");
}

void GpuPlayer::finish() {
  Device::Scope scope(device);
  const char *action = "finish the GPU's work";
  const Communicator *communicator = fabric.getCommunicator();
  if (!communicator && !Interruption::getCurrent())
    return driver.check(driver.cuStreamSynchronize(compute), action);
  // The driver's own wait spins too, but nothing can end it.
  constexpr int64_t spinMilliseconds = 50;
  int64_t start = Interruption::getTime();
  CUresult result = CUDA_SUCCESS;
  while ((result = driver.cuStreamQuery(compute)) == CUDA_ERROR_NOT_READY) {
    if (communicator)
      communicator->checkPeers();
    Interruption::poll();
    if (Interruption::getTime() - start > spinMilliseconds)
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    else
      std::this_thread::yield();
  }
  driver.check(result, action);
}

std::string GpuPlayer::takeFailure() {
  Device::Scope scope(device);
  uint64_t failure = *status.peek();
  status.clear();
  uncheckedRuns = 0;
  size_t position = failure >> 32;
  const auto *step = position < schedule.steps.size()
                         ? std::get_if<Launch>(&schedule.steps[position])
                         : nullptr;
  if (!step || step->variants.empty())
    return "a kernel failed, and did not say which";
  // The run may have had another plan, in which the step did have blocks.
  const auto *planned = std::get_if<LaunchPlan>(&plan->steps[position]);
  KernelId kernel = planned ? planned->kernel : step->variants.front().kernel;
  return describeFailure(schedule.kernels[kernel], uint32_t(failure),
                         step->place);
}

void GpuPlayer::throwFailure() {
  bool isCertain = std::exchange(uncheckedRuns, 0) <= 1;
  if (status.peek())
    throw Error(
        (isCertain ? "" : "the latest call or an earlier one failed: ") +
        takeFailure());
}

std::vector<TensorView> GpuPlayer::getOutputs() {
  if (uncheckedRuns) {
    finish();
    throwFailure();
  }
  std::vector<TensorView> views;
  for (size_t i = 0; i < outputs.size(); ++i) {
    BufferId id = schedule.outputs[i].buffer;
    int64_t bytes = plan->getBytes(schedule, id);
    if (bytes > outputs[i].getSize())
      outputs[i] = Memory(bytes, "an output");
    if (!hasFetchedOutputs)
      download(outputs[i].get(), getAddress(id), bytes);
    views.push_back(plan->viewOutput(schedule, i, outputs[i].get()));
  }
  hasFetchedOutputs = true;
  return views;
}

} // namespace diecast::cuda
