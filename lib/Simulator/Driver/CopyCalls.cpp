// The driver's calls that copy and set memory, and when each of them returns.

#include "Driver/Machine.h"
#include "Driver/Transfer.h"

#include <bit>
#include <cstring>

using namespace diecast::simulator;

static Range getDeviceRange(Machine &machine, CUdeviceptr address,
                            size_t size) {
  machine.getCurrent();
  return machine.memory.getRange(address, size);
}

/// The memory itself if it is pinned, and else a staging buffer for it.
static Range getHostRange(Machine &machine, const void *pointer, size_t size) {
  requireValue(pointer, "expected host memory, found null");
  auto address = reinterpret_cast<uint64_t>(pointer);
  Allocation *allocation = machine.memory.find(address);
  if (allocation && allocation->isOnHost())
    return machine.memory.getRange(address, size);
  if (allocation)
    throw Refusal(CUDA_ERROR_INVALID_VALUE,
                  join("expected host memory, found ", allocation->name,
                       " on device ", allocation->device));
  return {std::make_shared<Allocation>(Allocation::Kind::Pageable, 0, 0, size),
          0, size};
}

static bool isPageable(const Range &range) {
  return range.allocation->kind == Allocation::Kind::Pageable;
}

static void enqueueCopy(Machine &machine, const Range &to, const Range &from,
                        CUstream stream) {
  machine.enqueue(
      stream, std::make_unique<Copy>(to, from, machine.counters.transferred));
}

/// Even without Async, a copy from pageable memory returns once it is staged,
/// and may land later.
static void copyToDevice(Machine &machine, CUdeviceptr to, const void *from,
                         size_t size, CUstream stream, bool isAsync) {
  if (!size)
    return;
  Range destination = getDeviceRange(machine, to, size);
  Range source = getHostRange(machine, from, size);
  if (!isAsync)
    machine.wait(machine.markIdle(stream));
  if (isPageable(source))
    std::memcpy(source.getData().data(), from, size);
  machine.counters.count(&Counters::Calls::hostToDeviceBytes, size);
  enqueueCopy(machine, destination, source, stream);
  if (!isAsync && !isPageable(source))
    machine.scheduler.wait(machine.markIdle(stream));
}

/// Even with Async, a copy to pageable memory returns when it is complete.
static void copyToHost(Machine &machine, void *to, CUdeviceptr from,
                       size_t size, CUstream stream, bool isAsync) {
  if (!size)
    return;
  Range source = getDeviceRange(machine, from, size);
  Range destination = getHostRange(machine, to, size);
  enqueueCopy(machine, destination, source, stream);
  machine.counters.count(&Counters::Calls::deviceToHostBytes, size);
  if (!isAsync || isPageable(destination))
    machine.wait(machine.markIdle(stream));
  if (isPageable(destination))
    std::memcpy(to, destination.getData().data(), size);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) {
  return call(__func__, [&](Machine &machine) {
    copyToDevice(machine, to, from, size, nullptr, /*isAsync=*/false);
  });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size,
                           CUstream stream) {
  return call(__func__, [&](Machine &machine) {
    copyToDevice(machine, to, from, size, stream, /*isAsync=*/true);
  });
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) {
  return call(__func__, [&](Machine &machine) {
    copyToHost(machine, to, from, size, nullptr, /*isAsync=*/false);
  });
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size,
                           CUstream stream) {
  return call(__func__, [&](Machine &machine) {
    copyToHost(machine, to, from, size, stream, /*isAsync=*/true);
  });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size,
                           CUstream stream) {
  return call(__func__, [&](Machine &machine) {
    if (size)
      enqueueCopy(machine, getDeviceRange(machine, to, size),
                  getDeviceRange(machine, from, size), stream);
  });
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return cuMemcpyDtoDAsync(to, from, size, nullptr);
}

/// Each address tells where it is. One that the driver does not know is
/// pageable.
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size,
                       CUstream stream) {
  return call(__func__, [&](Machine &machine) {
    auto *destination = std::bit_cast<void *>(to);
    const auto *source = std::bit_cast<const void *>(from);
    bool knowsTo = machine.memory.find(to),
         knowsFrom = machine.memory.find(from);
    if (knowsTo && knowsFrom) {
      enqueueCopy(machine, getDeviceRange(machine, to, size),
                  getDeviceRange(machine, from, size), stream);
    } else if (knowsTo) {
      copyToDevice(machine, to, source, size, stream, /*isAsync=*/true);
    } else if (knowsFrom) {
      copyToHost(machine, destination, from, size, stream, /*isAsync=*/true);
    } else {
      machine.wait(machine.markIdle(stream));
      std::memmove(destination, source, size);
    }
  });
}

static Range getPeerRange(Machine &machine, CUdeviceptr address,
                          CUcontext context, size_t size) {
  Range range = getDeviceRange(machine, address, size);
  int device = machine.getContext(context).device;
  requireValue(range.allocation->context == device,
               "expected memory of the context of device ", device, ", found ",
               range.allocation->name, " of device ",
               range.allocation->context);
  return range;
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext toContext,
                           CUdeviceptr from, CUcontext fromContext, size_t size,
                           CUstream stream) {
  return call(__func__, [&](Machine &machine) {
    if (size)
      enqueueCopy(machine, getPeerRange(machine, to, toContext, size),
                  getPeerRange(machine, from, fromContext, size), stream);
  });
}

CUresult cuMemcpyPeer(CUdeviceptr to, CUcontext toContext, CUdeviceptr from,
                      CUcontext fromContext, size_t size) {
  return cuMemcpyPeerAsync(to, toContext, from, fromContext, size, nullptr);
}

/// Memory that the stream's own device writes.
static Range getWritable(Machine &machine, CUdeviceptr address, size_t size,
                         CUstream stream) {
  Range range = getDeviceRange(machine, address, size);
  machine.contexts[machine.getStream(stream)->device].checkAccess(
      *range.allocation);
  return range;
}

template <typename T>
static CUresult fill(const char *name, CUdeviceptr address, T value,
                     size_t count, CUstream stream = nullptr) {
  return call(name, [&](Machine &machine) {
    if (!count)
      return;
    requireValue(count <= SIZE_MAX / sizeof(T), "too many elements: ", count);
    Range range = getWritable(machine, address, count * sizeof(T), stream);
    machine.enqueue(stream, std::make_unique<Fill>(range, value, sizeof(T)));
  });
}

CUresult cuMemsetD8(CUdeviceptr address, unsigned char value, size_t count) {
  return fill(__func__, address, value, count);
}

CUresult cuMemsetD32(CUdeviceptr address, unsigned value, size_t count) {
  return fill(__func__, address, value, count);
}

CUresult cuMemsetD16Async(CUdeviceptr address, unsigned short value,
                          size_t count, CUstream stream) {
  return fill(__func__, address, value, count, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr address, unsigned value, size_t count,
                          CUstream stream) {
  return fill(__func__, address, value, count, stream);
}

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr address,
                              cuuint32_t value, unsigned flags) {
  return call(__func__, [&](Machine &machine) {
    require(flags == CU_STREAM_WRITE_VALUE_DEFAULT, CUDA_ERROR_NOT_SUPPORTED,
            "a write without its memory barrier is not simulated");
    Range range = getWritable(machine, address, sizeof value, stream);
    machine.enqueue(stream, std::make_unique<FlagWrite>(range, value));
  });
}
