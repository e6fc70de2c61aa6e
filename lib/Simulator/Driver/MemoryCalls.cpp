// The driver's calls that allocate memory and share it between processes.

#include "Driver/Machine.h"

#include <cstring>
#include <unistd.h>

using namespace diecast::simulator;
using Kind = Allocation::Kind;

namespace {

struct IpcHandle {
  static constexpr uint32_t expectedMagic = 0x63706944;

  uint32_t magic = expectedMagic;
  int32_t device = 0;
  uint64_t size = 0;
  SharedFile::Name file;
};
static_assert(sizeof(IpcHandle) <= sizeof(CUipcMemHandle));

} // namespace

/// Waits for the allocation's own context, and not for a peer that uses it.
static void release(Machine &machine, Allocation &allocation) {
  machine.getCurrent();
  machine.synchronize(allocation.context);
  machine.memory.free(allocation);
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
  return call(__func__, [&](Machine &machine) {
    at(address) = machine.allocate(Kind::Device, size).address;
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return call(__func__, [&](Machine &machine) {
    const Allocation *found = machine.memory.find(address);
    Kind kind =
        found && found->kind == Kind::Managed ? found->kind : Kind::Device;
    if (address)
      release(machine, machine.memory.getStartingAt(address, kind));
  });
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags) {
  return call(__func__, [&](Machine &machine) {
    require(flags == CU_MEM_ATTACH_GLOBAL, CUDA_ERROR_NOT_SUPPORTED,
            "managed memory with flags ", flags, " is not simulated");
    at(address) = machine.allocate(Kind::Managed, size).address;
  });
}

CUresult cuMemHostRegister(void *pointer, size_t size, unsigned flags) {
  return call(__func__, [&](Machine &machine) {
    require(!(flags & ~CU_MEMHOSTREGISTER_DEVICEMAP), CUDA_ERROR_NOT_SUPPORTED,
            "host registration flags ", flags, " are not simulated");
    requireValue(pointer && size, "expected memory, and a size above 0");
    auto first = reinterpret_cast<uint64_t>(pointer);
    for (const auto &other : machine.memory.allocations)
      require(other->isFreed() || other->address >= first + size ||
                  first >= other->address + other->size,
              CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, "the memory overlaps ",
              other->name);
    machine.memory.add(std::make_shared<Allocation>(
        Kind::Registered, machine.getCurrent().device,
        std::span(static_cast<std::byte *>(pointer), size)));
  });
}

CUresult cuMemHostUnregister(void *pointer) {
  return call(__func__, [&](Machine &machine) {
    release(machine,
            machine.memory.getStartingAt(reinterpret_cast<uint64_t>(pointer),
                                         Kind::Registered));
  });
}

CUresult cuMemHostAlloc(void **pointer, size_t size, unsigned flags) {
  return call(__func__, [&](Machine &machine) {
    require(!(flags & ~CU_MEMHOSTALLOC_DEVICEMAP), CUDA_ERROR_NOT_SUPPORTED,
            "host allocation flags ", flags, " are not simulated");
    at(pointer) = machine.allocate(Kind::Pinned, size).data;
  });
}

CUresult cuMemFreeHost(void *pointer) {
  return call(__func__, [&](Machine &machine) {
    release(machine, machine.memory.getStartingAt(
                         reinterpret_cast<uint64_t>(pointer), Kind::Pinned));
  });
}

/// Memory that the driver does not know is no error, and has no type.
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes,
                                void **results, CUdeviceptr address) {
  return call(__func__, [&](Machine &machine) {
    const Allocation *found = machine.memory.find(address);
    for (unsigned i = 0; i < count; ++i) {
      int &result = at(static_cast<int *>((&at(results))[i]));
      CUpointer_attribute attribute = (&at(attributes))[i];
      if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
        result = found ? found->device : CU_DEVICE_INVALID;
      else if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
        result = !found ? 0
                 : found->isOnHost() && found->kind != Kind::Managed
                     ? CU_MEMORYTYPE_HOST
                     : CU_MEMORYTYPE_DEVICE;
      else
        throw Refusal(
            CUDA_ERROR_NOT_SUPPORTED,
            join("pointer attribute ", attribute, " is not simulated"));
    }
  });
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *result, CUdeviceptr address) {
  return call(__func__, [&](Machine &machine) {
    machine.getCurrent();
    Allocation &allocation =
        machine.memory.getStartingAt(address, Kind::Device);
    IpcHandle handle{.device = allocation.device,
                     .size = allocation.size,
                     .file = allocation.share()};
    at(result) = {};
    std::memcpy(result, &handle, sizeof handle);
  });
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle given,
                            unsigned flags) {
  return call(__func__, [&](Machine &machine) {
    Context &context = machine.getCurrent();
    IpcHandle handle;
    std::memcpy(&handle, given.reserved, sizeof handle);
    require(handle.magic == IpcHandle::expectedMagic, CUDA_ERROR_INVALID_HANDLE,
            "expected a handle from cuIpcGetMemHandle");
    requireValue(flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS,
                 "expected CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, found ", flags);
    require(handle.file.process != getpid(), CUDA_ERROR_INVALID_CONTEXT,
            "expected another process's handle, found one of this process");
    context.checkCanAccess(handle.device);

    for (const auto &allocation : machine.memory.allocations)
      if (allocation->kind == Kind::Imported && !allocation->isFreed() &&
          allocation->context == context.device &&
          allocation->share().inode == handle.file.inode) {
        at(address) = allocation->address;
        ++allocation->opened;
        return;
      }
    auto allocation = std::make_shared<Allocation>(
        Kind::Imported, handle.device, context.device, handle.size,
        std::make_unique<SharedFile>(handle.file));
    at(address) = machine.memory.add(std::move(allocation)).address;
  });
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
  return call(__func__, [&](Machine &machine) {
    Allocation &allocation =
        machine.memory.getStartingAt(address, Kind::Imported);
    if (allocation.opened == 1)
      release(machine, allocation);
    --allocation.opened;
  });
}
