// Encodes the gathered forms from masters that are on the rank's GPU.

#ifndef DIECAST_LIB_RUNTIME_WEIGHTS_MASTERENCODER_H
#define DIECAST_LIB_RUNTIME_WEIGHTS_MASTERENCODER_H

#include "CUDA/Fabric.h"
#include "Weights/EncodingKernels.h"
#include "Weights/Loader.h"

namespace diecast::cuda {

/// It gives the bits and the report that encodeMasters does, for a process that
/// has one rank. The host gets only the counts of losses, and the maxima of
/// scales that span ranks. Members throw Error.
class MasterEncoder {
public:
  /// Allocates all that `encode` needs.
  MasterEncoder(const Fabric &fabric, int64_t rank, const Masters &masters);

  /// Follows the work on `stream`, and returns when every rank has written its
  /// slots. An Error leaves them partly written, and no run may read them until
  /// this has succeeded. Collective.
  UpdateReport encode(CUstream stream, World &world) const;

private:
  struct Form {
    schedule::ParameterId id = 0;
    /// The rank's entries of the grid of scales.
    Stretch scales = {};
    /// Whether they depend on other ranks' rows.
    bool spansRanks = false;
    /// Where in `grids` they are made, in floats.
    int64_t offset = 0;
  };

  CUdeviceptr getGrid(const Form &form) const;
  CUdeviceptr getPlane(const Form &form, size_t plane) const;
  encoder::Pass describePass(const Form &form, encoder::Task task) const;
  void measure(const Form &form, CUstream stream) const;
  void writeScales(const Form &form, CUstream stream) const;
  void write(const Form &form, CUdeviceptr losses, CUstream stream) const;
  /// Copies the start of `from` to `fetched`, and waits for it.
  void fetch(const DeviceMemory &from, int64_t bytes, CUstream stream) const;

  const Fabric &fabric;
  int64_t rank;
  const Device &device;
  const Driver &driver;
  const Masters &masters;
  std::vector<Form> forms;
  /// The scales that span ranks come first in `grids`. The other forms take
  /// turns in the room after them.
  int64_t numShared = 0;
  DeviceMemory grids, counts, fetched;
  EncodingKernels kernels;
};

} // namespace diecast::cuda

#endif // DIECAST_LIB_RUNTIME_WEIGHTS_MASTERENCODER_H
