// Loads NCCL, and makes and ends a communicator.

#include "Runtime/Cuda/Communicator.h"

#include "Runtime/Watchdog.h"
#include "diecast/Support/Text.h"

#include <bit>

namespace diecast::cuda {

Communicator::Communicator(const Device &device, World &world)
    : Functions(), device(device), world(world) {
  int64_t rank = world.getLocalRanks().front();
  nccl::UniqueId id{};
  world.together([&] {
    Library library =
        device.driver.isSimulated()
            ? openSimulator()
            : Library("libnccl.so.2",
                      "NCCL, which collective gathers between processes need",
                      "install it, and add its folder to LD_LIBRARY_PATH");
    DIECAST_NCCL_FUNCTIONS(DIECAST_FIND_FUNCTION)
    if (rank == 0)
      check(ncclGetUniqueId(&id), "start NCCL");
  });
  id = world.exchange(std::vector{id}).front();
  world.together([&] {
    world.abandonOnError([&] {
      device.select();
      Watchdog watchdog(world.getTimeout(), "join NCCL");
      check(ncclCommInitRank(&comm, world.getSize(), id, rank), "join NCCL");
    });
  });
}

Communicator::~Communicator() {
  bool inStep = world.meet();
  Watchdog watchdog(world.getTimeout(), "leave NCCL");
  if (inStep)
    device.getDeleter(ncclCommDestroy)(comm);
  else
    abort();
}

void Communicator::abort() {
  if (comm)
    device.getDeleter(ncclCommAbort)(comm);
  comm = nullptr;
}

void Communicator::allGather(CUdeviceptr source, CUdeviceptr destination,
                             int64_t bytes, CUstream stream) const {
  check(ncclAllGather(std::bit_cast<const void *>(source),
                      std::bit_cast<void *>(destination), bytes,
                      nccl::DataType::Uint8, comm, stream),
        "start an all-gather");
}

void Communicator::check(nccl::Result result, const char *action) const {
  if (result == nccl::Result::Success)
    return;
  const Driver &driver = device.driver;
  throw Error(
      concat("cannot ", action, ": ", ncclGetErrorString(result),
             driver.isSimulated() ? ": " : "; NCCL_DEBUG=WARN says more",
             driver.isSimulated() ? driver.diecastSimulatorGetFault() : ""));
}

} // namespace diecast::cuda
