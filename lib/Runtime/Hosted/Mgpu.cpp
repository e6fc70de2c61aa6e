// The calls that upstream's gpu-to-llvm and finalize-memref-to-llvm emit, on
// the driver or the simulator.

#include "Process.h"

#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

#include <map>
#include <mutex>

using namespace diecast;
using namespace diecast::hosted;
using cuda::Device;

namespace {

#define DIECAST_MORE_FUNCTIONS(X)                                              \
  X(cuEventSynchronize)                                                        \
  X(cuMemAllocManaged)                                                         \
  X(cuMemcpyAsync)                                                             \
  X(cuMemHostRegister)                                                         \
  X(cuMemHostUnregister)                                                       \
  X(cuMemsetD16Async)                                                          \
  X(cuMemsetD32Async)

/// The driver's functions that only these calls need.
struct MoreFunctions {
  explicit MoreFunctions(const cuda::Library &library){
      DIECAST_MORE_FUNCTIONS(DIECAST_FIND_FUNCTION)}
  // NOLINTNEXTLINE(readability-identifier-naming): the names are CUDA's.
  DIECAST_MORE_FUNCTIONS(DIECAST_FUNCTION_MEMBER)
};

/// A global constructor asks for it before the program has chosen its GPU, so
/// it is loaded on each that launches one of its kernels.
struct Module {
  const void *image = nullptr;
  std::mutex mutex = {};
  std::map<const Device *, CUmodule> loaded = {};
};

/// The start of a ranked memref's descriptor. Its sizes and strides follow.
struct Descriptor {
  char *allocated;
  char *aligned;
  int64_t offset;
};

} // namespace

static const MoreFunctions &getMore() {
  static const MoreFunctions functions(
      findSimulatedTarget()
          ? cuda::openSimulator()
          : cuda::Library("libcuda.so.1", "the driver of an NVIDIA GPU",
                          "install a newer one"));
  return functions;
}

/// `work` makes one call of the driver that it is given.
template <typename Work>
static void call(const char *action, const Work &work) {
  onDevice([&](const Device &device) {
    device.driver.check(work(device.driver), action);
  });
}

static CUdeviceptr toAddress(const void *pointer) {
  return std::bit_cast<CUdeviceptr>(pointer);
}

static void *allocate(uint64_t bytes, bool isManaged) {
  CUdeviceptr address = 0;
  bytes = std::max<uint64_t>(bytes, 1);
  call("allocate GPU memory", [&](const cuda::Driver &driver) {
    return isManaged ? getMore().cuMemAllocManaged(&address, bytes,
                                                   CU_MEM_ATTACH_GLOBAL)
                     : driver.cuMemAlloc(&address, bytes);
  });
  return std::bit_cast<void *>(address);
}

/// From the memref's first element to just after its last.
static std::span<char> getBytes(int64_t rank, const Descriptor *memref,
                                int64_t elementBytes) {
  const auto *sizes = reinterpret_cast<const int64_t *>(memref + 1);
  const int64_t *strides = sizes + rank;
  int64_t elements = 1;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (sizes[axis] == 0)
      return {};
    elements += (sizes[axis] - 1) * strides[axis];
  }
  return {memref->aligned + memref->offset * elementBytes,
          size_t(elements * elementBytes)};
}

// NOLINTBEGIN(readability-identifier-naming,bugprone-reserved-identifier,misc-use-internal-linkage):
// the names are upstream's.
extern "C" {

void mgpuSetDefaultDevice(int32_t device) { chooseDevice(device); }

Module *mgpuModuleLoad(const void *image, size_t /*bytes*/) {
  return new Module{image};
}

/// The driver compiles PTX at its highest level of optimisation.
Module *mgpuModuleLoadJIT(const void *ptx, int /*level*/) {
  return mgpuModuleLoad(ptx, 0);
}

void mgpuModuleUnload(Module *module) {
  // This runs while the process exits, when the driver may have ended already.
  for (auto [device, loaded] : module->loaded)
    device->getDeleter(device->driver.cuModuleUnload)(loaded);
  delete module;
}

CUfunction mgpuModuleGetFunction(Module *module, const char *name) {
  return onDevice([&](const Device &device) {
    const cuda::Driver &driver = device.driver;
    std::scoped_lock lock(module->mutex);
    CUmodule &loaded = module->loaded[&device];
    if (!loaded)
      driver.check(driver.cuModuleLoadData(&loaded, module->image),
                   "load the kernels");
    CUfunction function = nullptr;
    driver.check(driver.cuModuleGetFunction(&function, loaded, name),
                 "find a kernel");
    return function;
  });
}

void mgpuLaunchKernel(CUfunction function, intptr_t gridX, intptr_t gridY,
                      intptr_t gridZ, intptr_t blockX, intptr_t blockY,
                      intptr_t blockZ, int32_t sharedBytes, CUstream stream,
                      void **arguments, void **extra, size_t /*count*/) {
  if (sharedBytes > 0)
    call("give a kernel its shared memory", [&](const cuda::Driver &driver) {
      return driver.cuFuncSetAttribute(
          function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
          sharedBytes);
    });
  call("launch a kernel", [&](const cuda::Driver &driver) {
    if (std::max({gridX, gridY, gridZ}) > INT32_MAX)
      throw Error("a kernel would need more blocks than a GPU can launch");
    return driver.cuLaunchKernel(function, gridX, gridY, gridZ, blockX, blockY,
                                 blockZ, sharedBytes, stream, arguments, extra);
  });
}

CUstream mgpuStreamCreate() {
  CUstream stream = nullptr;
  call("create a stream", [&](const cuda::Driver &driver) {
    return driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
  });
  return stream;
}

void mgpuStreamDestroy(CUstream stream) {
  call("destroy a stream", [&](const cuda::Driver &driver) {
    return driver.cuStreamDestroy(stream);
  });
}

void mgpuStreamSynchronize(CUstream stream) {
  call("wait for the GPU", [&](const cuda::Driver &driver) {
    return driver.cuStreamSynchronize(stream);
  });
}

void mgpuStreamWaitEvent(CUstream stream, CUevent event) {
  call("order two streams", [&](const cuda::Driver &driver) {
    return driver.cuStreamWaitEvent(stream, event, 0);
  });
}

CUevent mgpuEventCreate() {
  CUevent event = nullptr;
  call("create an event", [&](const cuda::Driver &driver) {
    return driver.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);
  });
  return event;
}

void mgpuEventDestroy(CUevent event) {
  call("destroy an event", [&](const cuda::Driver &driver) {
    return driver.cuEventDestroy(event);
  });
}

void mgpuEventSynchronize(CUevent event) {
  call("wait for the GPU", [&](const cuda::Driver &) {
    return getMore().cuEventSynchronize(event);
  });
}

void mgpuEventRecord(CUevent event, CUstream stream) {
  call("record an event", [&](const cuda::Driver &driver) {
    return driver.cuEventRecord(event, stream);
  });
}

void *mgpuMemAlloc(uint64_t bytes, CUstream /*stream*/, bool isHostShared) {
  return allocate(bytes, isHostShared);
}

void mgpuMemFree(void *pointer, CUstream /*stream*/) {
  call("free GPU memory", [&](const cuda::Driver &driver) {
    return driver.cuMemFree(toAddress(pointer));
  });
}

void mgpuMemcpy(void *to, const void *from, size_t bytes, CUstream stream) {
  call("copy memory", [&](const cuda::Driver &) {
    return getMore().cuMemcpyAsync(toAddress(to), toAddress(from), bytes,
                                   stream);
  });
}

void mgpuMemset16(void *to, uint16_t value, size_t count, CUstream stream) {
  call("fill GPU memory", [&](const cuda::Driver &) {
    return getMore().cuMemsetD16Async(toAddress(to), value, count, stream);
  });
}

void mgpuMemset32(void *to, uint32_t value, size_t count, CUstream stream) {
  call("fill GPU memory", [&](const cuda::Driver &) {
    return getMore().cuMemsetD32Async(toAddress(to), value, count, stream);
  });
}

void mgpuMemHostRegisterMemRef(int64_t rank, const Descriptor *memref,
                               int64_t elementBytes) {
  if (std::span bytes = getBytes(rank, memref, elementBytes); !bytes.empty())
    call("let the GPU read the host's memory", [&](const cuda::Driver &) {
      return getMore().cuMemHostRegister(bytes.data(), bytes.size(), 0);
    });
}

void mgpuMemHostUnregisterMemRef(int64_t rank, const Descriptor *memref,
                                 int64_t elementBytes) {
  if (std::span bytes = getBytes(rank, memref, elementBytes); !bytes.empty())
    call("take the host's memory from the GPU", [&](const cuda::Driver &) {
      return getMore().cuMemHostUnregister(bytes.data());
    });
}

// With finalize-memref-to-llvm's use-generic-functions, these put every
// memref.alloc in managed memory, where both the host's loops and kernels
// reach.

void *_mlir_memref_to_llvm_alloc(size_t bytes) {
  return allocate(bytes, /*isManaged=*/true);
}

void *_mlir_memref_to_llvm_aligned_alloc(size_t alignment, size_t bytes) {
  if (alignment > cuda::DeviceMemory::alignment)
    die(concat("managed memory is aligned to ", cuda::DeviceMemory::alignment,
               " bytes, and ", alignment, " are asked for")
            .c_str());
  return _mlir_memref_to_llvm_alloc(bytes);
}

void _mlir_memref_to_llvm_free(void *pointer) { mgpuMemFree(pointer, nullptr); }
}
// NOLINTEND(readability-identifier-naming,bugprone-reserved-identifier,misc-use-internal-linkage)
