// Launches the kernels of Weights/Kernels.cpp.

#ifndef DIECAST_LIB_RUNTIME_WEIGHTS_ENCODINGKERNELS_H
#define DIECAST_LIB_RUNTIME_WEIGHTS_ENCODINGKERNELS_H

#include "CUDA/OwnKernels.h"
#include "Weights/KernelABI.h"
#include "diecast/Numerics/Encoding.h"

namespace diecast::cuda {

/// `shape` has at most encoder::maxAxes axes.
encoder::Grid describeGrid(const std::vector<int64_t> &shape,
                           const std::vector<int64_t> &group);

/// `scales` is where the whole parameter's would start, if it has any.
encoder::Stage describeStage(const Encoding &encoding, CUdeviceptr scales);

/// Kernels keep scales in fp32, and write these again as bytes.
bool hasExponents(const Encoding &encoding);

/// Members need the device's Scope, and throw Error.
class EncodingKernels {
public:
  explicit EncodingKernels(const Device &device);

  void clear(CUdeviceptr address, int64_t words, CUstream stream) const;
  void queue(encoder::Pass pass, CUstream stream) const;
  void queue(encoder::Scales scales, CUstream stream) const;

private:
  OwnKernels kernels;
  CUfunction clearWords, passOverValues, finishScales;
};

} // namespace diecast::cuda

#endif // DIECAST_LIB_RUNTIME_WEIGHTS_ENCODINGKERNELS_H
