// Encodes tensors that are on one GPU, without the host seeing their values.

#ifndef DIECAST_LIB_RUNTIME_WEIGHTS_GPUENCODER_H
#define DIECAST_LIB_RUNTIME_WEIGHTS_GPUENCODER_H

#include "CUDA/Fabric.h"
#include "Weights/EncodingKernels.h"
#include "Weights/Loader.h"

namespace diecast::cuda {

/// It gives the bits and the losses that RowEncoder does. There may be no
/// room for a second copy of the weights, so it encodes twice: first to find
/// the losses, and then into the shards. Members throw Error.
class GpuEncoder {
public:
  /// The GPU that has all of `tensor`, if it can encode it.
  static std::optional<int> findDevice(const SavedTensor &tensor);

  /// For the parameters `ids`, whose tensors are on `device`. `ranks` are this
  /// process's.
  GpuEncoder(const Fabric &fabric, std::span<const int64_t> ranks,
             const Device &device, const FoundWeights &found,
             std::span<const schedule::ParameterId> ids);
  GpuEncoder(const GpuEncoder &) = delete;
  ~GpuEncoder();

  /// Adds what each parameter would lose in these ranks' rows.
  void check(EncodedElsewhere &losses) const;
  /// Queues the work that fills these ranks' shards, on whichever GPU they are.
  void write() const;
  /// The same for the masters of those that are trainable, which must be on
  /// this GPU.
  void writeMasters(const Masters &masters) const;
  void finish() const;

private:
  struct Job {
    schedule::ParameterId id;
    const SavedTensor &tensor;
    std::vector<const Encoding *> stages;
    /// True if the tensor is in the first stage's format.
    bool isStored = false;

    bool isCopy() const { return stages.size() == 1 && isStored; }
  };

  bool isHere(int64_t rank) const {
    return fabric.getRank(rank).device == &device;
  }
  void reserve();
  void send(int64_t rank, CUdeviceptr to, CUdeviceptr from,
            int64_t bytes) const;
  /// Takes `rows` as far as `stage`. `losses` has a Counts for each stage.
  void pass(const Job &job, encoder::Task task, size_t stage,
            WeightLayout::Rows rows, CUdeviceptr codes = 0,
            CUdeviceptr losses = 0) const;
  void findScales(const Job &job) const;
  void writeCodes(const Job &job, size_t stage, int64_t rank,
                  CUdeviceptr codes) const;
  void writeShard(const Job &job, int64_t rank) const;

  const Fabric &fabric;
  std::span<const int64_t> ranks;
  const Device &device;
  const Driver &driver;
  std::vector<Job> jobs;
  /// The scales of one parameter at a time, for each stage and as MX bytes.
  DeviceMemory grids[maxStages], exponents;
  DeviceMemory outgoing, counts;
  Owned<CUstream> stream;
  EncodingKernels kernels;
};

} // namespace diecast::cuda

#endif // DIECAST_LIB_RUNTIME_WEIGHTS_GPUENCODER_H
