// The calls of NCCL that the runtime makes.

#include "Driver/Communicator.h"
#include "Driver/Machine.h"
#include "diecast/CUDA/NcclAPI.h"

#include <cstring>
#include <tuple>
#include <type_traits>
#include <utility>

using namespace diecast::nccl;
using namespace diecast::simulator;

using Kind = Collective::Kind;

static Result translate(CUresult code) {
  switch (code) {
  case CUDA_SUCCESS:
    return Result::Success;
  case CUDA_ERROR_INVALID_VALUE:
  case CUDA_ERROR_INVALID_HANDLE:
    return Result::InvalidArgument;
  case CUDA_ERROR_NOT_PERMITTED:
    return Result::InvalidUsage;
  case CUDA_ERROR_OPERATING_SYSTEM:
    return Result::SystemError;
  default:
    return Result::UnhandledCudaError;
  }
}

/// Calls between ncclGroupStart and ncclGroupEnd reach their streams at the
/// end.
static thread_local int groupDepth = 0;
static thread_local std::vector<std::tuple<
    std::shared_ptr<Communicator>, CUstream, std::unique_ptr<Operation>>>
    grouped;

static void flushGroup(Machine &machine) {
  for (auto &[communicator, stream, round] : std::exchange(grouped, {})) {
    communicator->connect();
    machine.enqueue(stream, std::move(round));
  }
}

static Result start(const char *name, const Collective &collective,
                    const void *from, void *to, Comm handle, CUstream stream) {
  return translate(call(name, [&](Machine &machine) {
    Communicator &communicator = *machine.communicators.get(handle);
    int device = communicator.device;
    require(!communicator.isFinalized, CUDA_ERROR_NOT_PERMITTED,
            "the communicator has been finalised");
    requireValue(machine.getStream(stream)->device == device,
                 "expected a stream of the communicator's device, ", device);
    collective.check(communicator.ranks);
    if (!collective.count)
      return;
    auto getRange = [&](const void *pointer, size_t size) {
      if (!size)
        return Range();
      Range range =
          machine.memory.getRange(reinterpret_cast<uint64_t>(pointer), size);
      requireValue(range.allocation->device == device, "expected memory of ",
                   "device ", device, ", found ", range.allocation->name);
      return range;
    };
    int rank = communicator.rank, ranks = communicator.ranks;
    Range source = getRange(from, collective.getSentBytes(rank, ranks));
    Range destination = getRange(to, collective.getReceivedBytes(rank, ranks));
    // An empty range still needs an allocation.
    if (!source.allocation)
      source.allocation = destination.allocation;
    if (!destination.allocation)
      destination.allocation = source.allocation;
    std::unique_ptr<Operation> round = communicator.makeRound(
        collective, destination, source, machine.counters.transferred);
    grouped.emplace_back(communicator.shared_from_this(), stream,
                         std::move(round));
    if (groupDepth == 0)
      flushGroup(machine);
  }));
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
  case Result::InvalidUsage:
    return "invalid usage";
  case Result::RemoteError:
    return "remote process exited or there was a network error";
  case Result::InProgress:
    return "operation in progress";
  }
  return "unknown result code";
}

Result ncclGetUniqueId(UniqueId *id) {
  return translate(callEarly(__func__, [&](Machine &machine) {
    at(id) = {};
    machine.rendezvousFiles.push_back(Communicator::makeRendezvous());
    SharedFile::Name name = machine.rendezvousFiles.back()->getName();
    std::memcpy(id->internal, &name, sizeof name);
  }));
}

Result ncclCommInitRank(Comm *handle, int ranks, UniqueId id, int rank) {
  int device = 0;
  CUresult code = call(__func__, [&](Machine &machine) {
    device = machine.getCurrent().device;
  });
  // Without the lock: a thread that gives up on this one must get through.
  std::shared_ptr<Communicator> communicator;
  if (code == CUDA_SUCCESS)
    code = catchFaults(__func__, [&] {
      SharedFile::Name name;
      std::memcpy(&name, id.internal, sizeof name);
      communicator = std::make_shared<Communicator>(name, ranks, rank, device);
    });
  if (code == CUDA_SUCCESS)
    code = call(__func__, [&](Machine &machine) {
      at(handle) = machine.communicators.add(communicator);
    });
  return translate(code);
}

Result ncclAllGather(const void *from, void *to, size_t count, DataType type,
                     Comm handle, CUstream stream) {
  return start(__func__, {Kind::AllGather, count, type}, from, to, handle,
               stream);
}

Result ncclBroadcast(const void *from, void *to, size_t count, DataType type,
                     int root, Comm handle, CUstream stream) {
  return start(__func__, {Kind::Broadcast, count, type, Op::Sum, root}, from,
               to, handle, stream);
}

Result ncclReduce(const void *from, void *to, size_t count, DataType type,
                  Op op, int root, Comm handle, CUstream stream) {
  return start(__func__, {Kind::Reduce, count, type, op, root}, from, to,
               handle, stream);
}

Result ncclReduceScatter(const void *from, void *to, size_t count,
                         DataType type, Op op, Comm handle, CUstream stream) {
  return start(__func__, {Kind::ReduceScatter, count, type, op}, from, to,
               handle, stream);
}

Result ncclAllReduce(const void *from, void *to, size_t count, DataType type,
                     Op op, Comm handle, CUstream stream) {
  return start(__func__, {Kind::AllReduce, count, type, op}, from, to, handle,
               stream);
}

Result ncclGroupStart() {
  ++groupDepth;
  return Result::Success;
}

Result ncclGroupEnd() {
  return translate(call(__func__, [&](Machine &machine) {
    requireValue(groupDepth > 0, "expected ncclGroupStart first");
    if (--groupDepth == 0)
      flushGroup(machine);
  }));
}

Result ncclCommGetAsyncError(Comm handle, Result *error) {
  return translate(call(__func__, [&](Machine &machine) {
    at(error) = machine.communicators.get(handle)->hasLostPeer()
                    ? Result::RemoteError
                    : Result::Success;
  }));
}

Result ncclCommFinalize(Comm handle) {
  return translate(call(__func__, [&](Machine &machine) {
    std::shared_ptr<Communicator> communicator =
        machine.communicators.get(handle);
    require(!std::exchange(communicator->isFinalized, true),
            CUDA_ERROR_NOT_PERMITTED, "the communicator has been finalised");
    machine.synchronize(communicator->device);
  }));
}

Result ncclCommAbort(Comm handle) {
  return translate(call(__func__, [&](Machine &machine) {
    machine.communicators.get(handle)->abort();
    machine.communicators.remove(handle);
  }));
}

Result ncclCommDestroy(Comm handle) {
  return translate(call(__func__, [&](Machine &machine) {
    machine.synchronize(machine.communicators.get(handle)->device);
    machine.communicators.remove(handle);
  }));
}
}

// To call one through a pointer of another type would be undefined.
#define CHECK_TYPE(name)                                                       \
  static_assert(std::is_same_v<decltype(Functions::name), decltype(&(name))>);
DIECAST_NCCL_FUNCTIONS(CHECK_TYPE)
