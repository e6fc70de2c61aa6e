// Borrows one rank's inputs and destinations, or copies them.

#include "CUDA/CallerTensors.h"

#include "Plan/Aliasing.h"
#include "diecast/Support/Arithmetic.h"
#include "diecast/Support/Text.h"

namespace diecast::cuda {

using namespace schedule;
using Home = BufferFacts::Home;

/// What GpuABI.h promises a kernel of its buffers.
constexpr int64_t kernelAlignment = 16;

CallerTensors::CallerTensors(const ModelPlan &modelPlan, const Device &device,
                             std::vector<CUdeviceptr> &addresses)
    : schedule(modelPlan.schedule), dataflow(modelPlan.dataflow),
      device(device), driver(device.driver), addresses(addresses),
      copies(device, "inputs"), rooms(schedule.inputs.size()),
      states(device, "states"),
      results(device, "outputs", DeviceMemory::Place::Pinned) {
  for (const Output &output : schedule.outputs)
    isState.push_back(findState(schedule, output).has_value());
}

/// A GEMM may read any buffer by TMA, as it reads a shard.
bool CallerTensors::Tensor::isUsableInPlace() const {
  return place == Place::Device && address % gpuabi::shardAlignment == 0;
}

CallerTensors::Tensor CallerTensors::locate(const std::string &name,
                                            BufferId buffer,
                                            const void *data) const {
  Tensor tensor{buffer, std::bit_cast<CUdeviceptr>(data),
                plan->getBytes(schedule, buffer)};
  if (tensor.bytes > 0)
    tensor.place = findPlace(device, name, data);
  return tensor;
}

void CallerTensors::setInputs(const Plan &newPlan, CUdeviceptr newArena,
                              BoundInputs newInputs) {
  plan = &newPlan;
  arena = newArena;
  bound = std::move(newInputs);
  inputs.clear();
  int64_t total = 0;
  for (size_t i = 0; i < schedule.inputs.size(); ++i) {
    const Input &input = schedule.inputs[i];
    const GivenInput &given = bound.given[i];
    Tensor &tensor =
        inputs.emplace_back(locate(input.name, input.buffer, given.data));
    if (DType type = schedule.buffers[input.buffer].type;
        tensor.place == Place::Device && given.element.type != type)
      throw Error(
          concat("input '", input.name, "' is ", given.element.getName(),
                 ", but the model expects ", getName(type),
                 "; convert it, since only inputs on the host are widened"));
    // An output can be a state's old value, which must outlast the new one's
    // arrival.
    if (!tensor.isUsableInPlace() ||
        std::ranges::count(schedule.outputs, input.buffer, &Output::buffer)) {
      tensor.offset = total;
      // A mask that grows with each token should seldom move the others.
      if (tensor.bytes > rooms[i] || addSpareRoom(tensor.bytes) < rooms[i])
        rooms[i] = dataflow.buffers[input.buffer].isDynamic
                       ? addSpareRoom(tensor.bytes)
                       : tensor.bytes;
      total += roundUp(rooms[i], DeviceMemory::alignment);
    }
  }
  copies.reserve(total);
  for (const Tensor &tensor : inputs)
    addresses[tensor.buffer] =
        tensor.offset ? copies.get() + *tensor.offset : tensor.address;
  setOutputs({});
}

void CallerTensors::setOutputs(std::span<void *const> destinations) {
  std::vector<Tensor> located;
  int64_t total = 0;
  for (size_t i = 0; i < destinations.size(); ++i) {
    const Output &output = schedule.outputs[i];
    Tensor &tensor = located.emplace_back(
        locate(output.name, output.buffer, destinations[i]));
    if (tensor.isOnHost()) {
      tensor.offset = total;
      total += roundUp(tensor.bytes, DeviceMemory::alignment);
    }
  }
  outputs.clear();
  stateBytes = 0;
  for (const Output &output : schedule.outputs)
    if (std::optional<int64_t> offset = plan->offsets[output.buffer])
      addresses[output.buffer] =
          dataflow.buffers[output.buffer].home == Home::State ? 0
                                                              : arena + *offset;
  results.reserve(total);
  outputs = std::move(located);
  for (const Tensor &tensor : outputs)
    if (plan->offsets[tensor.buffer] && canWriteTo(tensor))
      addresses[tensor.buffer] = tensor.address;
}

void CallerTensors::setLateInput(size_t input, const void *data) {
  Tensor tensor =
      locate(schedule.inputs[input].name, inputs[input].buffer, data);
  tensor.offset = inputs[input].offset;
  inputs[input] = tensor;
  bound.given[input].data = bound.data[input] = const_cast<void *>(data);
}

/// A result must not overlap what its kernel or a later one reads. So unless an
/// Update replaces it, an input gets its new value by a copy after the run.
bool CallerTensors::canWriteTo(const Tensor &destination) const {
  if (!destination.isUsableInPlace())
    return false;
  auto readers =
      std::ranges::count(inputs, destination.address, &Tensor::address);
  std::optional<BufferId> state = dataflow.buffers[destination.buffer].replaces;
  return readers == 0 ||
         (readers == 1 && state && addresses[*state] == destination.address);
}

void CallerTensors::placeStates() {
  for (const PlannedUpdate &update : plan->updates) {
    if (dataflow.buffers[update.result].home != Home::State ||
        addresses[update.result] || update.columns == 0)
      continue;
    stateBytes = plan->arenaBytes - plan->statesOffset;
    states.reserve(stateBytes);
    addresses[update.result] =
        states.get() + (*plan->offsets[update.result] - plan->statesOffset);
  }
  // A part that another step reads may be read by TMA.
  plan->placeParts(addresses, arena, [&](BufferId part) {
    return dataflow.buffers[part].readers == 1 ? kernelAlignment
                                               : gpuabi::shardAlignment;
  });
}

bool CallerTensors::isAnyOnDevice() const {
  return std::ranges::count(inputs, Place::Device, &Tensor::place) ||
         std::ranges::count(outputs, Place::Device, &Tensor::place);
}

/// The driver stages pageable inputs before the copy's call returns.
bool CallerTensors::holdsHostMemory() const {
  return std::ranges::count(inputs, Place::Pinned, &Tensor::place) ||
         std::ranges::any_of(outputs, &Tensor::isOnHost);
}

void CallerTensors::queueInputs(CUstream stream) const {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor &tensor = inputs[i];
    CUdeviceptr copy = addresses[tensor.buffer];
    if (tensor.isOnHost()) {
      bound.convert(schedule, i);
      driver.check(
          driver.cuMemcpyHtoDAsync(copy, bound.data[i], tensor.bytes, stream),
          "copy to the GPU");
    } else if (tensor.place == Place::Device && tensor.offset) {
      driver.check(
          driver.cuMemcpyDtoDAsync(copy, tensor.address, tensor.bytes, stream),
          "copy an input");
    } else if (tensor.place == Place::Nowhere && tensor.bytes > 0) {
      // Its room is a whole number of words.
      constexpr int64_t wordBytes = 4;
      driver.check(driver.cuMemsetD32Async(
                       copy, 0, divideUp(tensor.bytes, wordBytes), stream),
                   "clear an input");
    }
  }
}

void CallerTensors::queueOutputs(CUstream stream, StepRange range) const {
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!range.gives(schedule.outputs[i]))
      continue;
    const Tensor &tensor = outputs[i];
    CUdeviceptr source = addresses[tensor.buffer];
    if (tensor.isOnHost())
      driver.check(
          driver.cuMemcpyDtoHAsync(results.getPointer() + *tensor.offset,
                                   source, tensor.bytes, stream),
          "copy from the GPU");
    else if (tensor.place == Place::Device && tensor.address != source)
      driver.check(driver.cuMemcpyDtoDAsync(tensor.address, source,
                                            tensor.bytes, stream),
                   "copy an output");
  }
}

void CallerTensors::queueReports(const RunStatus &status,
                                 CUstream stream) const {
  bool hasReported = false;
  for (size_t i = 0; i < outputs.size(); ++i)
    if (outputs[i].place == Place::Device && !isState[i]) {
      status.report(stream, outputs[i].address, outputs[i].bytes);
      hasReported = true;
    }
  if (!hasReported)
    status.report(stream, 0, 0);
}

void CallerTensors::deliver(StepRange range) const {
  for (size_t i = 0; i < outputs.size(); ++i)
    if (const Tensor &tensor = outputs[i];
        tensor.isOnHost() && range.gives(schedule.outputs[i]))
      std::copy_n(results.getPointer() + *tensor.offset, tensor.bytes,
                  std::bit_cast<std::byte *>(tensor.address));
}

} // namespace diecast::cuda
