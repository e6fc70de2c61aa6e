// Opens a GPU, loads kernels on it, and allocates its memory.

#include "diecast/CUDA/Device.h"

#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

namespace diecast::cuda {

Device::Device(const Driver &driver, int ordinal)
    : driver(driver), ordinal(ordinal) {
  if (ordinal < 0 || ordinal >= driver.getNumDevices())
    throw Error(concat("expected a GPU from 0 to ", driver.getNumDevices() - 1,
                       ", found ", ordinal));
  char text[256] = "";
  driver.check(driver.cuDeviceGet(&device, ordinal), "find a GPU");
  driver.check(driver.cuDeviceGetName(text, sizeof(text) - 1, device),
               "identify a GPU");
  driver.check(driver.cuDeviceGetUuid_v2(&uuid, device), "identify a GPU");
  name = text;

  // The primary context is the one that NCCL and a host program use too.
  CUcontext primary = nullptr;
  driver.check(driver.cuDevicePrimaryCtxRetain(&primary, device), "open a GPU");
  context = {primary, [this](CUcontext) {
               this->driver.cuDevicePrimaryCtxRelease(device);
             }};
}

Device::Device(const Driver &driver, int ordinal, const Artifact &artifact)
    : Device(driver, ordinal) {
  const std::string &target = artifact.schedule.target;
  if (!gpuabi::findTarget(target)->runsOn(getCapability()))
    throw Error(concat("the GPU '", name, "' has compute capability ",
                       getCapability() / 10, ".", getCapability() % 10,
                       ", and cannot run code for ", target, "; ",
                       suggestTarget(), ", or pass --simulate"));
  if (!artifact.schedule.kernels.empty())
    loadKernels(artifact);
}

int Device::getAttribute(CUdevice_attribute attribute) const {
  int value = 0;
  driver.check(driver.cuDeviceGetAttribute(&value, attribute, device),
               "identify a GPU");
  return value;
}

int Device::getCapability() const {
  return 10 * getAttribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
         getAttribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

const gpuabi::Target *Device::findTarget() const {
  int room =
      getAttribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  const gpuabi::Target *latest = nullptr;
  for (const gpuabi::Target &target : gpuabi::targets)
    if (target.runsOn(getCapability()) && target.getSharedBytes() <= room)
      latest = &target;
  return latest;
}

std::string Device::suggestTarget() const {
  const gpuabi::Target *target = findTarget();
  return target ? concat("compile with --target ", target->name)
                : "use a newer GPU";
}

void Device::loadKernels(const Artifact &artifact) {
  Scope scope(*this);
  // A cubin suits few GPUs and drivers, and the driver compiles PTX for any.
  CUmodule loaded = nullptr;
  if (artifact.cubin.empty() ||
      driver.cuModuleLoadData(&loaded, artifact.cubin.data()) != CUDA_SUCCESS) {
    CUresult result =
        driver.cuModuleLoadData(&loaded, artifact.library.c_str());
    if (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
      throw Error(concat(
          "the GPU's driver is too old for the artifact's kernels; "
          "install one for CUDA ",
          gpuabi::findTarget(artifact.schedule.target)->cuda, " or later"));
    driver.check(result, "load the artifact's kernels");
  }
  module = {loaded, getDeleter(driver.cuModuleUnload)};

  // Asking for a function also loads it. Left to its first launch, that could
  // wait for a running kernel, which in turn waits for a flag.
  for (const schedule::Kernel &kernel : artifact.schedule.kernels) {
    CUfunction &function = functions.emplace_back();
    if (CUresult result = driver.cuModuleGetFunction(&function, loaded,
                                                     kernel.symbol.c_str()))
      throw Error(concat("cannot load the kernel '", kernel.symbol, "': ",
                         driver.describe(result), "; compile the model again"));
    if (kernel.sharedBytes &&
        driver.cuFuncSetAttribute(
            function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            kernel.sharedBytes) != CUDA_SUCCESS)
      throw Error(concat("the kernel '", kernel.symbol, "' needs ",
                         kernel.sharedBytes,
                         " bytes of shared memory, more than the GPU '", name,
                         "' gives a block; ", suggestTarget()));
  }
}

// If these fail, so do the calls that follow, which can report it.
Device::Scope::Scope(const Device &device) : driver(device.driver) {
  driver.cuCtxGetCurrent(&previous);
  driver.cuCtxSetCurrent(device.getContext());
}

bool Device::enablePeerAccess(const Device &peer) const {
  int possible = 0;
  driver.check(driver.cuDeviceCanAccessPeer(&possible, device, peer.device),
               "ask for peer access");
  if (!possible)
    return false;
  Scope scope(*this);
  // This can still fail: without a switch, a GPU has at most 8 peers.
  CUresult result = driver.cuCtxEnablePeerAccess(peer.getContext(), 0);
  return result == CUDA_SUCCESS ||
         result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
}

Owned<CUstream> Device::createStream() const {
  Scope scope(*this);
  CUstream stream = nullptr;
  driver.check(driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING),
               "create a stream");
  return {stream, getDeleter(driver.cuStreamDestroy)};
}

Owned<CUevent> Device::createEvent() const {
  Scope scope(*this);
  CUevent event = nullptr;
  driver.check(driver.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING),
               "create an event");
  return {event, getDeleter(driver.cuEventDestroy)};
}

void Device::order(CUstream earlier, CUstream later, CUevent event) const {
  const char *action = "order two streams";
  driver.check(driver.cuEventRecord(event, earlier), action);
  driver.check(driver.cuStreamWaitEvent(later, event, 0), action);
}

std::pair<Owned<CUmodule>, CUfunction>
Device::loadOwnKernel(const char *ptx, const char *symbol) const {
  Scope scope(*this);
  const char *action = "load the runtime's kernel";
  CUmodule loaded = nullptr;
  driver.check(driver.cuModuleLoadData(&loaded, ptx), action);
  Owned<CUmodule> owner{loaded, getDeleter(driver.cuModuleUnload)};
  CUfunction function = nullptr;
  driver.check(driver.cuModuleGetFunction(&function, loaded, symbol), action);
  return {std::move(owner), function};
}

CUresult DeviceMemory::allocate(int64_t bytes) {
  const Driver &driver = device.driver;
  CUdeviceptr onDevice = 0;
  void *onHost = nullptr;
  if (CUresult result = place == Place::Device
                            ? driver.cuMemAlloc(&onDevice, bytes)
                            : driver.cuMemHostAlloc(&onHost, bytes,
                                                    CU_MEMHOSTALLOC_DEVICEMAP))
    return result;
  address = onHost ? std::bit_cast<CUdeviceptr>(onHost) : onDevice;
  size = bytes;
  if (driver.isSimulated())
    driver.diecastSimulatorName(address, name);
  return CUDA_SUCCESS;
}

bool DeviceMemory::reserve(int64_t bytes) {
  if (bytes <= size)
    return false;
  const Driver &driver = device.driver;
  Device::Scope scope(device);
  if (address)
    driver.check(driver.cuCtxSynchronize(), "finish the GPU's work");
  // A cache grows with each token, so what has grown once gets room to spare.
  int64_t roomy = size + size / 2;
  free();
  if (roomy > bytes && allocate(roomy) == CUDA_SUCCESS)
    return true;
  if (CUresult result = allocate(bytes))
    throw Error(concat("cannot allocate ", bytes, " bytes for ", name, " on '",
                       device.getName(), "': ", driver.describe(result)));
  return true;
}

void DeviceMemory::free() {
  if (address && place == Place::Device)
    device.getDeleter(device.driver.cuMemFree)(address);
  else if (address)
    device.getDeleter(device.driver.cuMemFreeHost)(getPointer());
  address = size = 0;
}

} // namespace diecast::cuda
