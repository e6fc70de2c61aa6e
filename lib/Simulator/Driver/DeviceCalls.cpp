// The driver's calls for errors, devices, contexts and peer access.

#include "Driver/Machine.h"

#include <algorithm>
#include <cstdio>
#include <cstring>

using namespace diecast::simulator;

#define DIECAST_ERROR(code) {code, #code}
static constexpr std::pair<CUresult, const char *> errorNames[] = {
    DIECAST_ERROR(CUDA_SUCCESS),
    DIECAST_ERROR(CUDA_ERROR_INVALID_VALUE),
    DIECAST_ERROR(CUDA_ERROR_OUT_OF_MEMORY),
    DIECAST_ERROR(CUDA_ERROR_NOT_INITIALIZED),
    DIECAST_ERROR(CUDA_ERROR_NO_DEVICE),
    DIECAST_ERROR(CUDA_ERROR_INVALID_DEVICE),
    DIECAST_ERROR(CUDA_ERROR_INVALID_CONTEXT),
    DIECAST_ERROR(CUDA_ERROR_NO_BINARY_FOR_GPU),
    DIECAST_ERROR(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED),
    DIECAST_ERROR(CUDA_ERROR_INVALID_PTX),
    DIECAST_ERROR(CUDA_ERROR_OPERATING_SYSTEM),
    DIECAST_ERROR(CUDA_ERROR_INVALID_HANDLE),
    DIECAST_ERROR(CUDA_ERROR_ILLEGAL_STATE),
    DIECAST_ERROR(CUDA_ERROR_NOT_FOUND),
    DIECAST_ERROR(CUDA_ERROR_NOT_READY),
    DIECAST_ERROR(CUDA_ERROR_ILLEGAL_ADDRESS),
    DIECAST_ERROR(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED),
    DIECAST_ERROR(CUDA_ERROR_CONTEXT_IS_DESTROYED),
    DIECAST_ERROR(CUDA_ERROR_LAUNCH_FAILED),
    DIECAST_ERROR(CUDA_ERROR_NOT_SUPPORTED),
    DIECAST_ERROR(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED),
    DIECAST_ERROR(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED),
    DIECAST_ERROR(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT),
};
#undef DIECAST_ERROR

/// Leaves the thread's fault alone, since it is called to report that.
CUresult cuGetErrorName(CUresult code, const char **name) {
  if (!name)
    return CUDA_ERROR_INVALID_VALUE;
  *name = nullptr;
  for (auto [known, text] : errorNames)
    if (known == code)
      *name = text;
  return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuInit(unsigned flags) {
  return callEarly(__func__, [&](Machine &machine) {
    requireValue(!flags, "expected flags of 0, found ", flags);
    require(!machine.contexts.empty(), CUDA_ERROR_NO_DEVICE,
            "the simulator has no devices");
    machine.isInitialised = true;
  });
}

CUresult cuDeviceGetCount(int *count) {
  return call(__func__,
              [&](Machine &machine) { at(count) = machine.contexts.size(); });
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  return call(__func__, [&](Machine &machine) {
    at(device) = machine.getDevice(ordinal).device;
  });
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
  return call(__func__, [&](Machine &machine) {
    machine.getDevice(device);
    requireValue(size > 0, "expected room for a name, found ", size, " bytes");
    std::snprintf(&at(name), size, "simulated sm_%d", machine.chip.capability);
  });
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
  return call(__func__, [&](Machine &machine) {
    // The same in every process, as on one host.
    std::snprintf(at(uuid).bytes, sizeof uuid->bytes, "simulated %05d",
                  machine.getDevice(device).device);
  });
}

static int getAttribute(const diecast::gpuabi::Target &chip,
                        CUdevice_attribute attribute) {
  switch (attribute) {
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
    return chip.capability / 10;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
    return chip.capability % 10;
  case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
    return chip.multiprocessors;
  case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
    return 32;
  case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    return Limits::threadsPerBlock;
  case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
  case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y:
  case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z:
    return Limits::block[attribute - CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X];
  case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X:
  case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
  case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z:
    return Limits::grid[attribute - CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X];
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK:
    return Limits::defaultSharedBytes;
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
    return chip.getSharedBytes();
  case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    return 1;
  default:
    throw Refusal(CUDA_ERROR_NOT_SUPPORTED,
                  join("device attribute ", attribute, " is not simulated"));
  }
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute,
                              CUdevice device) {
  return call(__func__, [&](Machine &machine) {
    machine.getDevice(device);
    at(value) = getAttribute(machine.chip, attribute);
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *handle, CUdevice device) {
  return call(__func__, [&](Machine &machine) {
    Context &context = machine.getDevice(device);
    at(handle) = context.handle;
    ++context.retained;
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return call(__func__, [&](Machine &machine) {
    Context &context = machine.getDevice(device);
    require(context.retained, CUDA_ERROR_INVALID_CONTEXT,
            "the context of device ", device, " is not retained");
    if (context.retained == 1) {
      machine.synchronize(device);
      machine.destroy(context);
    }
    --context.retained;
  });
}

CUresult cuCtxSetCurrent(CUcontext handle) {
  return call(__func__, [&](Machine &machine) {
    if (handle)
      machine.getContext(handle);
    Machine::getCurrentHandle() = handle;
  });
}

CUresult cuCtxGetCurrent(CUcontext *handle) {
  return call(__func__, [&](Machine &machine) {
    // Another thread's reset leaves this one a handle of the machine before.
    CUcontext current = Machine::getCurrentHandle();
    at(handle) = std::ranges::count(machine.contexts, current, &Context::handle)
                     ? current
                     : nullptr;
  });
}

CUresult cuCtxGetDevice(CUdevice *device) {
  return call(__func__, [&](Machine &machine) {
    at(device) = machine.getCurrent().device;
  });
}

CUresult cuCtxSynchronize() {
  return call(__func__, [](Machine &machine) {
    machine.synchronize(machine.getCurrent().device);
  });
}

CUresult cuDeviceCanAccessPeer(int *canAccess, CUdevice device, CUdevice peer) {
  return call(__func__, [&](Machine &machine) {
    at(canAccess) = &machine.getDevice(device) != &machine.getDevice(peer) &&
                    machine.hasPeerAccess;
  });
}

CUresult cuCtxEnablePeerAccess(CUcontext handle, unsigned flags) {
  return call(__func__, [&](Machine &machine) {
    Context &context = machine.getCurrent();
    int peer = machine.getContext(handle).device;
    requireValue(!flags, "expected flags of 0, found ", flags);
    require(peer != context.device, CUDA_ERROR_INVALID_CONTEXT,
            "expected another context than the current one");
    context.checkCanAccess(peer);
    require(context.peers.insert(peer).second,
            CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, "device ", context.device,
            " already has access to device ", peer);
  });
}
