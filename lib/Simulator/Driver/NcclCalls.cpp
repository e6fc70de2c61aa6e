// The calls of NCCL that an all-gather needs. The types match nccl.h's, which
// the build does without.

#include "Simulator/Driver/Communicator.h"
#include "Simulator/Driver/Machine.h"

#include <cstring>

using namespace diecast::simulator;

namespace {

// NOLINTNEXTLINE(performance-enum-size): NCCL's is as wide as an int.
enum class Result : int {
  Success = 0,
  UnhandledCudaError = 1,
  SystemError = 2,
  InvalidArgument = 4,
};

struct UniqueId {
  char bytes[128];
};

} // namespace

static Result translate(CUresult code) {
  switch (code) {
  case CUDA_SUCCESS:
    return Result::Success;
  case CUDA_ERROR_INVALID_VALUE:
  case CUDA_ERROR_INVALID_HANDLE:
    return Result::InvalidArgument;
  case CUDA_ERROR_OPERATING_SYSTEM:
    return Result::SystemError;
  default:
    return Result::UnhandledCudaError;
  }
}

/// By ncclDataType_t, from ncclInt8 to ncclBfloat16.
static size_t getElementBytes(int type) {
  constexpr size_t sizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
  requireValue(0 <= type && type < std::ssize(sizes), "unknown type ", type);
  return sizes[type];
}

extern "C" {

const char *ncclGetErrorString(Result result) {
  switch (result) {
  case Result::Success:
    return "no error";
  case Result::UnhandledCudaError:
    return "unhandled cuda error";
  case Result::SystemError:
    return "unhandled system error";
  case Result::InvalidArgument:
    return "invalid argument";
  }
  return "unknown result code";
}

Result ncclGetUniqueId(UniqueId *id) {
  return translate(callEarly(__func__, [&](Machine &machine) {
    at(id) = {};
    machine.meetingPlaces.push_back(Communicator::makeMeetingPlace());
    SharedFile::Name name = machine.meetingPlaces.back()->getName();
    std::memcpy(id->bytes, &name, sizeof name);
  }));
}

Result ncclCommInitRank(void **handle, int ranks, UniqueId id, int rank) {
  int device = 0;
  CUresult code = call(__func__, [&](Machine &machine) {
    device = machine.getCurrent().device;
  });
  // Without the lock: a thread that gives up on this one must get through.
  std::shared_ptr<Communicator> communicator;
  if (code == CUDA_SUCCESS)
    code = catchFaults(__func__, [&] {
      SharedFile::Name name;
      std::memcpy(&name, id.bytes, sizeof name);
      communicator = std::make_shared<Communicator>(name, ranks, rank, device);
    });
  if (code == CUDA_SUCCESS)
    code = call(__func__, [&](Machine &machine) {
      at(handle) = machine.communicators.add(communicator);
    });
  return translate(code);
}

Result ncclAllGather(const void *from, void *to, size_t count, int type,
                     void *handle, CUstream stream) {
  return translate(call(__func__, [&](Machine &machine) {
    Communicator &communicator = *machine.communicators.get(handle);
    int device = communicator.device;
    requireValue(machine.getStream(stream)->device == device,
                 "expected a stream of the communicator's device, ", device);
    auto getRange = [&](const void *pointer, size_t size) {
      Range range =
          machine.memory.getRange(reinterpret_cast<uint64_t>(pointer), size);
      requireValue(range.allocation->device == device, "expected memory of ",
                   "device ", device, ", found ", range.allocation->name);
      return range;
    };
    size_t size = count * getElementBytes(type);
    if (!size)
      return;
    machine.enqueue(stream,
                    communicator.makeAllGather(
                        getRange(to, size * communicator.ranks),
                        getRange(from, size), machine.counters.transferred));
  }));
}

Result ncclCommAbort(void *handle) {
  return translate(call(__func__, [&](Machine &machine) {
    machine.communicators.get(handle)->isAborted = true;
    machine.communicators.remove(handle);
  }));
}

Result ncclCommDestroy(void *handle) {
  return translate(call(__func__, [&](Machine &machine) {
    machine.synchronize(machine.communicators.get(handle)->device);
    machine.communicators.remove(handle);
  }));
}
}
