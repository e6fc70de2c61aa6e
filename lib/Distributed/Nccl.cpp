// Loads NCCL, and makes and ends one communicator.

#include "diecast/Distributed/Nccl.h"

#include "diecast/Distributed/Watchdog.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

#include <utility>

namespace diecast::cuda {

using nccl::Result;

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

Nccl::Nccl(const Device &device, double timeout)
    : Functions(loadNccl(device.driver)), device(device), timeout(timeout) {}

Nccl::~Nccl() {
  if (!comm)
    return;
  Device::Scope scope(device);
  Watchdog watchdog(timeout, "leave NCCL");
  if (getAsyncError() == Result::Success &&
      ncclCommFinalize(comm) == Result::Success)
    ncclCommDestroy(comm);
  else
    ncclCommAbort(comm);
}

void Nccl::abort() {
  Device::Scope scope(device);
  Watchdog watchdog(timeout, "leave NCCL");
  if (comm)
    ncclCommAbort(std::exchange(comm, nullptr));
}

nccl::UniqueId Nccl::makeId() const {
  Device::Scope scope(device);
  nccl::UniqueId id{};
  check(ncclGetUniqueId(&id), "start NCCL");
  return id;
}

void Nccl::join(const nccl::UniqueId &id, int64_t size, int64_t rank) {
  Device::Scope scope(device);
  Watchdog watchdog(timeout, "join NCCL");
  nccl::Comm joined = nullptr;
  check(ncclCommInitRank(&joined, size, id, rank), "join NCCL");
  comm = joined;
}

nccl::Comm Nccl::getComm() const {
  if (!comm)
    throw Error("this process has left NCCL, after an earlier error");
  return comm;
}

void Nccl::check(Result result, const char *action) const {
  const Driver &driver = device.driver;
  if (result != Result::Success)
    throw Error(
        concat("cannot ", action, ": ", ncclGetErrorString(result),
               driver.isSimulated() ? ": " : "; NCCL_DEBUG=WARN says more",
               driver.isSimulated() ? driver.diecastSimulatorGetFault() : ""));
}

Result Nccl::getAsyncError() const {
  Result error = Result::Success;
  Result result = ncclCommGetAsyncError(comm, &error);
  return result != Result::Success     ? result
         : error == Result::InProgress ? Result::Success
                                       : error;
}

void Nccl::checkPeers() const {
  if (Result error = comm ? getAsyncError() : Result::Success;
      error != Result::Success)
    throw Error(concat("NCCL reports that another process has failed or died, "
                       "or cannot be reached: ",
                       ncclGetErrorString(error),
                       "; NCCL_DEBUG=WARN says more"));
}

} // namespace diecast::cuda
