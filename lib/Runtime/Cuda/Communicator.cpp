// Loads NCCL, and makes and ends a communicator.

#include "Runtime/Cuda/Communicator.h"

#include "Runtime/Watchdog.h"
#include "diecast/Support/Text.h"

#include <bit>

namespace diecast::cuda {

nccl::Functions loadNccl(const Driver &driver) {
  Library library =
      driver.isSimulated()
          ? openSimulator()
          : Library("libnccl.so.2",
                    "NCCL, which collectives between processes need",
                    "install it, and add its folder to LD_LIBRARY_PATH");
  nccl::Functions functions{};
#define DIECAST_FIND_MEMBER(name) library.find(#name, functions.name);
  DIECAST_NCCL_FUNCTIONS(DIECAST_FIND_MEMBER)
  return functions;
}

void checkNccl(const nccl::Functions &nccl, const Driver &driver,
               nccl::Result result, const char *action) {
  if (result != nccl::Result::Success)
    throw Error(
        concat("cannot ", action, ": ", nccl.ncclGetErrorString(result),
               driver.isSimulated() ? ": " : "; NCCL_DEBUG=WARN says more",
               driver.isSimulated() ? driver.diecastSimulatorGetFault() : ""));
}

Communicator::Communicator(const Device &device, World &world)
    : Functions(), device(device), world(world) {
  int64_t rank = world.getLocalRanks().front();
  nccl::UniqueId id{};
  world.together([&] {
    static_cast<Functions &>(*this) = loadNccl(device.driver);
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

/// Makes one of NCCL's reducing calls, whose last arguments are `rest`.
template <typename Function, typename... Rest>
static nccl::Result callWith(Function function, const Communicator::Sum &sum,
                             Rest... rest) {
  using nccl::DataType;
  return function(std::bit_cast<const void *>(sum.source),
                  std::bit_cast<void *>(sum.destination), sum.count,
                  sum.type == DType::F32    ? DataType::Float32
                  : sum.type == DType::BF16 ? DataType::Bfloat16
                                            : DataType::Float16,
                  sum.isAverage ? nccl::Op::Average : nccl::Op::Sum, rest...);
}

constexpr const char *reducing = "start a reduce-scatter";

void Communicator::reduce(const Sum &sum, int64_t root, CUstream stream) const {
  check(callWith(ncclReduce, sum, int(root), comm, stream), reducing);
}

void Communicator::reduceScatter(const Sum &sum, CUstream stream) const {
  check(callWith(ncclReduceScatter, sum, comm, stream), reducing);
}

void Communicator::allReduce(const Sum &sum, CUstream stream) const {
  check(callWith(ncclAllReduce, sum, comm, stream), reducing);
}

void Communicator::group(const std::function<void()> &calls) const {
  check(ncclGroupStart(), reducing);
  try {
    calls();
  } catch (...) {
    // An open group would hold back the abort that follows.
    ncclGroupEnd();
    throw;
  }
  check(ncclGroupEnd(), reducing);
}

} // namespace diecast::cuda
