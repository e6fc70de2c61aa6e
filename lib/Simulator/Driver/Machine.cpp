// Sets up the devices, and keeps the rules of contexts and of the NULL stream.

#include "Driver/Machine.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <cstring>

namespace diecast::simulator {

static const gpuabi::Target &findChip(int64_t capability) {
  std::string known;
  for (const gpuabi::Target &target : gpuabi::targets) {
    if (target.capability == capability)
      return target;
    if (!known.empty())
      known += &target == &gpuabi::targets.back() ? " or " : ", ";
    known += std::to_string(target.capability);
  }
  throw Refusal(
      CUDA_ERROR_INVALID_VALUE,
      join("expected a compute capability of ", known, ", found ", capability));
}

static int64_t readSetting(const char *name, int64_t value, int64_t least,
                           int64_t most = INT64_MAX) {
  const char *text = std::getenv(name);
  if (!text || !*text)
    return value;
  const char *end = text + std::strlen(text);
  auto [stop, error] = std::from_chars(text, end, value);
  requireValue(
      error == std::errc() && stop == end && least <= value && value <= most,
      "expected ", name, " to be a whole number from ", least,
      most == INT64_MAX ? "" : join(" to ", most), ", found '", text, "'");
  return value;
}

uint64_t makeHandle() {
  // Above CU_STREAM_LEGACY and its like.
  static uint64_t last = 0x100;
  return ++last;
}

Region *Context::findRegion(uint64_t address) {
  Allocation *allocation = machine.memory.find(address);
  if (!allocation)
    return nullptr;
  checkAccess(*allocation);
  return &allocation->getView(device);
}

uint64_t Context::getTime() const { return machine.scheduler.getTime(); }

void Context::checkAccess(const Allocation &allocation) const {
  if (allocation.context == device || peers.count(allocation.device))
    return;
  throw Refusal(CUDA_ERROR_ILLEGAL_ADDRESS,
                join(allocation.name, " is on device ", allocation.device,
                     ", to which device ", device,
                     " has not enabled peer access"));
}

void Context::checkCanAccess(int peer) const {
  require(peer == device || machine.hasPeerAccess,
          CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, "device ", device,
          " cannot access device ", peer);
}

Machine::Machine(int devices, int capability)
    : chip(findChip(readSetting("DIECAST_SIM_CAPABILITY", capability, 0))),
      seed(readSetting("DIECAST_SIM_SEED", 0, 0)),
      residentBlocks(
          readSetting("DIECAST_SIM_RESIDENT", Launch().residentBlocks, 1)),
      hasPeerAccess(readSetting("DIECAST_SIM_PEER_ACCESS", 1, 0, 1)),
      serializes(readSetting("DIECAST_SIM_SERIAL", 0, 0, 1)) {
  constexpr int mostDevices = 1024;
  devices = readSetting("DIECAST_SIM_DEVICES", devices, 0, mostDevices);
  requireValue(0 <= devices && devices <= mostDevices, "expected 0 to ",
               mostDevices, " devices, found ", devices);
  for (int device = 0; device < devices; ++device)
    contexts.emplace_back(*this, device);
}

Context &Machine::getDevice(CUdevice device) {
  require(0 <= device && device < std::ssize(contexts),
          CUDA_ERROR_INVALID_DEVICE, "expected a device below ",
          contexts.size(), ", found ", device);
  return contexts[device];
}

Context &Machine::getContext(CUcontext handle) {
  auto context = std::ranges::find(contexts, handle, &Context::handle);
  require(context != contexts.end(), CUDA_ERROR_INVALID_CONTEXT,
          "expected a context, found a handle that names none");
  require(context->retained, CUDA_ERROR_CONTEXT_IS_DESTROYED,
          "the context of device ", context->device, " has been released");
  return *context;
}

Context &Machine::getCurrent() {
  require(getCurrentHandle(), CUDA_ERROR_INVALID_CONTEXT,
          "this thread has no current context; call cuCtxSetCurrent");
  return getContext(getCurrentHandle());
}

CUcontext &Machine::getCurrentHandle() {
  thread_local CUcontext handle = nullptr;
  return handle;
}

void Machine::destroy(Context &context) {
  for (const auto &allocation : memory.allocations)
    if (allocation->context == context.device)
      memory.free(*allocation);
  std::erase_if(captures, [&](const auto &capture) {
    return streams.get(capture.first)->device == context.device;
  });
  executables.removeAll(context.device);
  streams.removeAll(context.device);
  events.removeAll(context.device);
  modules.removeAll(context.device);
  functions.removeAll(context.device);
  context.peers.clear();
  for (Context &other : contexts)
    other.peers.erase(context.device);
}

Capture *Machine::findCapture(CUstream handle) {
  for (auto &[captured, capture] : captures) {
    const Stream &stream = *streams.get(captured);
    if (isLegacy(handle)
            ? stream.isBlocking && stream.device == getCurrent().device
            : handle == captured)
      return &capture;
  }
  return nullptr;
}

const std::shared_ptr<Stream> &Machine::getStream(CUstream handle) {
  if (Capture *capture = findCapture(handle)) {
    capture->isSpoilt = true;
    require(!isLegacy(handle), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
            "the NULL stream would wait for one that is being captured");
    throw Refusal(
        CUDA_ERROR_NOT_SUPPORTED,
        "the use of a stream that is being captured is not simulated");
  }
  return isLegacy(handle) ? getCurrent().nullStream : streams.get(handle);
}

std::vector<Mark> Machine::markIdle(CUstream handle) {
  const auto &stream = getStream(handle);
  if (stream == contexts[stream->device].nullStream)
    return scheduler.markEnds(stream->device, /*onlyBlocking=*/true);
  return {markEnd(stream)};
}

void Machine::enqueue(CUstream handle, std::unique_ptr<Operation> operation) {
  const auto &stream = getStream(handle);
  const auto &nullStream = contexts[stream->device].nullStream;
  if (stream == nullStream) {
    for (Mark &mark : markIdle(handle))
      if (mark.stream != stream)
        operation->after.push_back(std::move(mark));
  } else if (stream->isBlocking) {
    operation->after.push_back(markEnd(nullStream));
  }
  scheduler.enqueue(stream, std::move(operation));
}

void Machine::wait(const std::vector<Mark> &marks) {
  counters.count(&Counters::Calls::synchronizations);
  scheduler.wait(marks);
}

Allocation &Machine::allocate(Allocation::Kind kind, uint64_t size) {
  int device = getCurrent().device;
  requireValue(size, "expected a size above 0");
  uint64_t freeBytes = getFreeBytes(device);
  require(kind == Allocation::Kind::Pinned || size <= freeBytes,
          CUDA_ERROR_OUT_OF_MEMORY, "device ", device, " has ", freeBytes,
          " bytes free, and ", size, " are needed");
  counters.count(&Counters::Calls::allocations);
  return memory.add(std::make_shared<Allocation>(kind, device, device, size));
}

uint64_t Machine::getFreeBytes(int device) const {
  uint64_t bytes = chip.memoryGiB << 30;
  for (const auto &allocation : memory.allocations)
    if (allocation->kind == Allocation::Kind::Device &&
        allocation->device == device && !allocation->isFreed())
      bytes -= allocation->size;
  return bytes;
}

} // namespace diecast::simulator
