// Launches the kernels of Training/Kernels.cpp.

#include "Training/TrainingKernels.h"

#include "diecast/Support/Arithmetic.h"

namespace diecast::cuda {

/// The build writes that file.
constexpr const char *trainingPtx =
#include "Runtime/Training/Kernels.ptx.inc"
    ;

/// Every warp of a hash ends with an atomic addition to the same word, so it
/// should have much to do before that.
constexpr int64_t hashedPerThread = 64, storedPerThread = 8;

TrainingKernels::TrainingKernels(const Device &device)
    : kernels(device, trainingPtx), hashValues(kernels.find("hashValues")),
      storeQuotients(kernels.find("storeQuotients")) {}

void TrainingKernels::queue(training::Hash hash, CUstream stream) const {
  kernels.launch(hashValues, divideUp(hash.count, hashedPerThread), {&hash},
                 stream);
}

void TrainingKernels::queue(training::Quotients quotients,
                            CUstream stream) const {
  kernels.launch(storeQuotients, divideUp(quotients.count, storedPerThread),
                 {&quotients}, stream);
}

} // namespace diecast::cuda
