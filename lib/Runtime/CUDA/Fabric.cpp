// Gives ranks their GPUs, and connects them by peer access, IPC or NCCL.

#include "CUDA/Fabric.h"

#include "diecast/Artifact/GpuABI.h"
#include "diecast/Support/Text.h"

#include <map>

namespace diecast::cuda {

Fabric::Fabric(const Artifact &artifact, const SessionOptions &options,
               World &world)
    : schedule(artifact.schedule), layout(schedule, world.getSize()),
      world(world), ranks(world.getSize()) {
  world.together([&] { openDevices(artifact, options); });
  std::vector<CUuuid> uuids;
  for (int64_t rank : world.getLocalRanks())
    uuids.push_back(ranks[rank].device->getUuid());
  uuids = world.exchange(uuids);
  for (size_t rank = 0; rank < ranks.size(); ++rank)
    ranks[rank].uuid = uuids[rank];
  try {
    connect(options.gather);
  } catch (...) {
    disconnect();
    throw;
  }
}

/// Ranks of mpirun that have all touched GPU 0, as importing a library can make
/// them, must still spread over their host's GPUs.
int Fabric::chooseFirstDevice() const {
  const Driver &driver = getDriver();
  if (world.getLocalRanks().size() < ranks.size())
    return world.getHostRank() % driver.getNumDevices();
  return driver.findCurrentDevice().value_or(getLocalRank() %
                                             driver.getNumDevices());
}

void Fabric::openDevices(const Artifact &artifact,
                         const SessionOptions &options) {
  int64_t simulated =
      std::max(world.getHostSize(),
               options.device.value_or(0) + std::ssize(world.getLocalRanks()));
  const Driver &driver =
      holdings->driver.emplace(options.simulate, simulated,
                               gpuabi::findTarget(schedule.target)->capability);
  std::map<int, const Device *> opened;
  int ordinal = options.device ? *options.device : chooseFirstDevice();
  for (int64_t rank : world.getLocalRanks()) {
    const Device *&device = opened[ordinal];
    if (!device)
      device = &holdings->devices.emplace_back(driver, ordinal, artifact);
    ordinal = (ordinal + 1) % driver.getNumDevices();
    DeviceMemory &weights = holdings->weights.emplace_back(*device, "weights");
    // Even a model without weights needs an allocation to export.
    weights.reserve(std::max<int64_t>(layout.getBytesPerRank(), 1));
    ranks[rank] = {.device = device, .weights = weights.get()};
  }
}

void Fabric::connect(GatherMode wanted) {
  bool isAlone = world.getLocalRanks().size() == ranks.size();
  std::string need;
  // Collective copies go through the host unless they have peer access too.
  if (isAlone)
    world.together([&] { need = enablePeerAccess(); });
  else if (wanted != GatherMode::Collective)
    need = mapOtherProcesses();
  int64_t obstacles = !need.empty();
  world.reduceSum({&obstacles, 1});
  mode = obstacles ? GatherMode::Collective : wanted;

  bool needsNccl = mode == GatherMode::Collective && !isAlone;
  world.together([&] {
    if (!need.empty() && wanted != GatherMode::Auto && wanted != mode)
      throw Error(concat(wanted == GatherMode::Direct ? "direct" : "staged",
                         " gathers need ", need, "; use --gather collective"));
  });
  if (!needsNccl && (isAlone || !canReduceByNccl()))
    return;
  int64_t rank = world.getLocalRanks().front();
  world.together([&] {
    if (!hasGpuToItself(rank))
      throw Error("collective gathers between processes use NCCL, which needs "
                  "a GPU for each, and found two on one; start fewer, or run "
                  "the ranks in one process with --ranks");
  });
  communicator = std::make_unique<Communicator>(*ranks[rank].device, world);
}

/// If not, gradients go through the host, and so NCCL need not be installed.
bool Fabric::canReduceByNccl() {
  if (schedule.reductions.empty())
    return false;
  int64_t obstacles = !hasGpuToItself(world.getLocalRanks().front());
  try {
    loadNccl(getDriver());
  } catch (const Error &) {
    obstacles = 1;
  }
  world.reduceSum({&obstacles, 1});
  return obstacles == 0;
}

std::string Fabric::enablePeerAccess() {
  std::string need;
  const std::deque<Device> &devices = holdings->devices;
  for (size_t from = 0; from < devices.size(); ++from)
    for (size_t to = 0; to < devices.size(); ++to)
      if (from != to && !devices[from].enablePeerAccess(devices[to]) &&
          need.empty())
        need = concat("peer access, and found none from GPU ",
                      devices[from].getOrdinal(), " to GPU ",
                      devices[to].getOrdinal());
  return need;
}

std::string Fabric::mapOtherProcesses() {
  if (world.getHostSize() != getSize())
    return concat("all ", getSize(), " ranks on one host, found ",
                  world.getHostSize());
  const Driver &driver = getDriver();
  const Rank &own = ranks[world.getLocalRanks().front()];
  struct Export {
    CUipcMemHandle handle;
    int64_t result;
  } offer{};
  Device::Scope scope(*own.device);
  offer.result = driver.cuIpcGetMemHandle(&offer.handle, own.weights);
  std::vector<Export> offers = world.exchange(std::vector{offer});
  hasExported = true;

  // Opening is the test of peer access: another process's GPU may not even be
  // visible in this one.
  for (int64_t rank = 0; rank < getSize(); ++rank) {
    if (ranks[rank].device)
      continue;
    auto result = CUresult(offers[rank].result);
    CUdeviceptr mapped = 0;
    if (result == CUDA_SUCCESS)
      result = driver.cuIpcOpenMemHandle(&mapped, offers[rank].handle,
                                         CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    if (result != CUDA_SUCCESS)
      return concat("peer access through CUDA IPC, and found none to rank ",
                    rank, " (", driver.describe(result), ")");
    ranks[rank].weights = mapped;
  }
  return "";
}

void Fabric::disconnect() {
  communicator.reset();
  if (!hasExported)
    return;
  for (const Rank &rank : ranks)
    if (!rank.device && rank.weights)
      holdings->devices.front().getDeleter(getDriver().cuIpcCloseMemHandle)(
          rank.weights);
  // Others may read these weights until they have all come this far. If that
  // cannot be known, the weights last as long as the process.
  if (!world.tryBarrier())
    std::ignore = holdings.release();
}

bool Fabric::shareGpu(int64_t first, int64_t second) const {
  return std::ranges::equal(ranks[first].uuid.bytes, ranks[second].uuid.bytes);
}

bool Fabric::hasGpuToItself(int64_t rank) const {
  for (int64_t other = 0; other < getSize(); ++other)
    if (other != rank && shareGpu(rank, other))
      return false;
  return true;
}

CUdeviceptr Fabric::getBuffer(schedule::ParameterId id, int64_t rank) const {
  std::optional<schedule::GroupId> group = layout.getPlacement(id).group;
  return ranks[rank].weights +
         (group ? layout.getExtent(*group).offset : layout.getShardBytes());
}

CUdeviceptr Fabric::getResident(size_t position, int64_t rank) const {
  return ranks[rank].weights + layout.getShardBytes() +
         layout.getResidentExtent(position).offset;
}

} // namespace diecast::cuda
