// Launches the kernels of Training/Kernels.cpp.

#ifndef DIECAST_LIB_RUNTIME_TRAINING_TRAININGKERNELS_H
#define DIECAST_LIB_RUNTIME_TRAINING_TRAININGKERNELS_H

#include "CUDA/OwnKernels.h"
#include "Training/KernelABI.h"

namespace diecast::cuda {

/// Members need the device's Scope, and throw Error.
class TrainingKernels {
public:
  explicit TrainingKernels(const Device &device);

  void queue(training::Hash hash, CUstream stream) const;
  void queue(training::Quotients quotients, CUstream stream) const;

private:
  OwnKernels kernels;
  CUfunction hashValues, storeQuotients;
};

} // namespace diecast::cuda

#endif // DIECAST_LIB_RUNTIME_TRAINING_TRAININGKERNELS_H
