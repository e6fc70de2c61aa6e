// The ranks' GPUs, their weights, and the way in which they reach each other's.

#ifndef DIECAST_LIB_RUNTIME_CUDA_FABRIC_H
#define DIECAST_LIB_RUNTIME_CUDA_FABRIC_H

#include "CUDA/Communicator.h"
#include "Weights/Weights.h"
#include "diecast/Runtime/Session.h"

#include <deque>

namespace diecast::cuda {

class Fabric {
public:
  struct Rank {
    /// Null for a rank of another process.
    const Device *device = nullptr;
    CUuuid uuid{};
    /// Its shards, and then what is whole. 0 if another process has them and
    /// they are not mapped into this one.
    CUdeviceptr weights = 0;
  };

  /// Opens the devices and allocates the weights. Collective, and so is
  /// destruction. Throws Error.
  Fabric(const Artifact &artifact, const SessionOptions &options, World &world);
  Fabric(const Fabric &) = delete;
  ~Fabric() { disconnect(); }

  const Driver &getDriver() const { return *holdings->driver; }
  const Rank &getRank(int64_t rank) const { return ranks[rank]; }
  int64_t getSize() const { return std::ssize(ranks); }
  bool shareGpu(int64_t first, int64_t second) const;
  bool hasGpuToItself(int64_t rank) const;

  /// Auto only where ranks read each other's memory: a plan then chooses
  /// between Direct and Staged for each parameter.
  GatherMode getMode() const { return mode; }

  /// Null unless gathers or reductions go by NCCL, between processes.
  Communicator *getCommunicator() const { return communicator.get(); }
  bool gathersByNccl() const {
    return communicator && mode == GatherMode::Collective;
  }

  /// Where `rank` keeps these. A parameter's is its packed buffer.
  CUdeviceptr getBuffer(schedule::ParameterId id, int64_t rank) const;
  CUdeviceptr getResident(size_t position, int64_t rank) const;

  const schedule::Schedule &schedule;
  const WeightLayout layout;

private:
  /// What must outlive other processes' use of the weights.
  struct Holdings {
    std::optional<Driver> driver;
    std::deque<Device> devices;
    std::deque<DeviceMemory> weights;
  };

  void openDevices(const Artifact &artifact, const SessionOptions &options);
  int chooseFirstDevice() const;
  void connect(GatherMode wanted);
  /// Each returns what it needed and did not find, or nothing.
  std::string enablePeerAccess();
  std::string mapOtherProcesses();
  bool canReduceByNccl();
  void disconnect();

  World &world;
  std::unique_ptr<Holdings> holdings = std::make_unique<Holdings>();
  std::vector<Rank> ranks;
  GatherMode mode = GatherMode::Auto;
  bool hasExported = false;
  std::unique_ptr<Communicator> communicator;
};

} // namespace diecast::cuda

#endif // DIECAST_LIB_RUNTIME_CUDA_FABRIC_H
