// Queues one rank's uploads, gathers and launches.

#include "CUDA/GpuExecutor.h"

#include "Backend.h"
#include "diecast/Support/Interruption.h"

#include <thread>
#include <utility>

namespace diecast::cuda {

using namespace schedule;

GpuExecutor::GpuExecutor(const Fabric &fabric, const ModelPlan &modelPlan,
                         int64_t rank)
    : fabric(fabric), schedule(fabric.schedule), dataflow(modelPlan.dataflow),
      rank(rank), device(*fabric.getRank(rank).device), driver(device.driver),
      tensors(modelPlan, device, addresses.buffers),
      activations(device, "activations"), staging(device, "staging"),
      flags(device, "flags"), own(device.createStream()), compute(own.get()),
      handover(device.createEvent()), status(device, own.get()),
      gathers(fabric, device), program(fabric, rank), launcher(device),
      outputs(schedule.outputs.size()) {
  addresses.buffers.resize(schedule.buffers.size());
  addresses.status = status.getAddress();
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
GpuExecutor::~GpuExecutor() {
  device.getDeleter(driver.cuStreamSynchronize)(own.get());
}

/// On the compute stream: cuMemcpyHtoD can return before its bytes arrive, and
/// these streams would not wait for it.
void GpuExecutor::upload(CUdeviceptr destination, const void *source,
                         int64_t bytes) const {
  if (bytes > 0)
    driver.check(driver.cuMemcpyHtoDAsync(destination, source, bytes, compute),
                 "copy to the GPU");
}

void GpuExecutor::download(void *destination, CUdeviceptr source,
                           int64_t bytes) const {
  if (bytes == 0)
    return;
  Device::Scope scope(device);
  const char *action = "copy from the GPU";
  driver.check(driver.cuMemcpyDtoHAsync(destination, source, bytes, compute),
               action);
  driver.check(driver.cuStreamSynchronize(compute), action);
}

void GpuExecutor::uploadParameters(const Weights &weights,
                                   std::span<const ParameterId> ids) {
  Device::Scope scope(device);
  for (ParameterId id : ids) {
    const ShardLayout::Slot &slot = weights.getPlacement(id).slot;
    for (size_t plane = 0; plane < slot.planes.size(); ++plane)
      upload(fabric.getBuffer(id, rank) + slot.offsets[plane],
             weights.getPlane(id, plane, rank),
             weights.getStretch(id, plane, rank).bytes);
  }
  finish();
}

void GpuExecutor::prepare(std::shared_ptr<const GpuPlan> newPlan,
                          BoundInputs inputs) {
  if (status.peek()) {
    finish();
    throw Error("an earlier call failed: " + takeFailure());
  }
  Device::Scope scope(device);
  plan = std::move(newPlan);
  if (plan->statesOffset > activations.getSize()) {
    hasKeptResults = false;
    activations.reserve(plan->statesOffset);
  }
  for (size_t id = 0; id < plan->offsets.size(); ++id)
    if (plan->offsets[id])
      addresses.buffers[id] = activations.get() + *plan->offsets[id];
  staging.reserve(plan->stagingBytes);
  addresses.staging = staging.get();
  tensors.setInputs(*plan, activations.get(), std::move(inputs));
}

void GpuExecutor::setOutputs(std::span<void *const> destinations) {
  Device::Scope scope(device);
  tensors.setOutputs(destinations);
}

void GpuExecutor::setLateInput(size_t input, const void *data) {
  Device::Scope scope(device);
  tensors.setLateInput(input, data);
}

void GpuExecutor::moveTo(CUstream stream) {
  if (stream != compute)
    device.order(compute, stream, handover.get());
  compute = stream;
}

/// A captured run would be replayed after its arena and tables have gone to
/// other runs.
CUstream GpuExecutor::chooseStream(std::optional<CUstream> given) const {
  if (!given && !tensors.isAnyOnDevice())
    return own.get();
  Device::Scope scope(device);
  CUstream stream = given.value_or(CU_STREAM_LEGACY);
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  CUresult result = driver.cuStreamIsCapturing(stream, &capture);
  // That is the legacy stream's answer while a stream that it waits for is.
  if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT ||
      (result == CUDA_SUCCESS && capture != CU_STREAM_CAPTURE_STATUS_NONE))
    throw Error("cannot run on a stream that a CUDA graph is capturing; call "
                "the model outside the capture, where it replays graphs of its "
                "own");
  driver.check(result, "use the stream");
  return stream;
}

void GpuExecutor::start(CUstream stream, bool repeatsInputs, StepRange range) {
  Device::Scope scope(device);
  hasFetchedOutputs = false;
  ++uncheckedRuns;
  moveTo(stream);
  // What the forward pass has gathered carries that run's epoch.
  if (!range.resumes()) {
    runsKeptSteps = !hasKeptResults;
    tensors.placeStates();
    program.bind(plan, addresses, runsKeptSteps, compute);
  }
  if (!repeatsInputs)
    tensors.queueInputs(compute);
}

void GpuExecutor::queue(size_t position) {
  if (dataflow.steps[position].isKept && !runsKeptSteps)
    return;
  Device::Scope scope(device);
  const Step &step = schedule.steps[position];
  if (const KernelCall &call = program.getCall(position); call.function) {
    // CUDA does not see the order that flags give. It could run a kernel that
    // waits for one ahead of the copy that raises it.
    if (const auto *launch = std::get_if<Launch>(&step))
      for (const ParameterRead &read : launch->reads)
        gathers.awaitParameter(read.parameter, compute);
    launcher.launch(call, compute);
  } else if (const auto *start = std::get_if<GatherStart>(&step)) {
    gathers.start(start->group,
                  program.getCopies(std::get<GatherId>(plan->steps[position])),
                  runsKeptSteps, program.getEpoch(), compute);
  } else if (const auto *release = std::get_if<Release>(&step)) {
    gathers.awaitGroup(release->group, compute);
  } else if (const auto *wait = std::get_if<GatherWait>(&step);
             wait && fabric.getMode() == GatherMode::Collective) {
    gathers.awaitGroup(wait->group, compute);
  }
}

/// Copies come with a new epoch for every node in every run, and NCCL and
/// reductions with work on the host between the kernels.
bool GpuExecutor::hasOnlyKernels() const {
  return !program.hasCopies() && schedule.reductions.empty();
}

/// Kept steps read no buffer and have memory of their own. So they can go
/// first, and one graph serves the runs with them and those without.
void GpuExecutor::queueAll() {
  Device::Scope scope(device);
  calls.clear();
  for (size_t i = 0; i < schedule.steps.size(); ++i) {
    const KernelCall &call = program.getCall(i);
    if (call.function && !dataflow.steps[i].isKept)
      calls.push_back(&call);
    else if (call.function && runsKeptSteps)
      launcher.launch(call, compute);
  }
  launcher.launchAll(calls, compute);
}

void GpuExecutor::end(bool isWaitedFor, StepRange range) {
  Device::Scope scope(device);
  hasKeptResults |= range.end == schedule.steps.size();
  gathers.awaitAll(compute);
  tensors.queueOutputs(compute, range);
  if (isWaitedFor)
    status.fetch(compute);
  else
    tensors.queueReports(status, compute);
  moveTo(own.get());
}

void GpuExecutor::forgetDeviceContents() {
  program.forgetTables();
  hasKeptResults = false;
}

void GpuExecutor::breakOff() {
  forgetDeviceContents();
  Device::Scope scope(device);
  for (CUstream stream : {std::exchange(compute, own.get()), gathers.get()})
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

void GpuExecutor::follow(const GpuExecutor &other) {
  Device::Scope scope(other.device);
  other.device.order(other.compute, compute, other.handover.get());
}

void GpuExecutor::finish() {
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

std::string GpuExecutor::takeFailure() {
  Device::Scope scope(device);
  uint64_t failure = *status.peek();
  forgetDeviceContents();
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

void GpuExecutor::throwFailure() {
  bool isCertain = std::exchange(uncheckedRuns, 0) <= 1;
  if (status.peek())
    throw Error(
        (isCertain ? "" : "the latest call or an earlier one failed: ") +
        takeFailure());
}

int64_t GpuExecutor::getArenaBytes() const {
  return plan->statesOffset + tensors.getStateBytes() + plan->stagingBytes;
}

int64_t GpuExecutor::getLinkBytes() const {
  return countLinkBytes(fabric, *plan, rank, runsKeptSteps);
}

std::vector<TensorView> GpuExecutor::getOutputs() {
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
