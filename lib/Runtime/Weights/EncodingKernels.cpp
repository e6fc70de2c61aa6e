// Launches the kernels of Weights/Kernels.cpp.

#include "Weights/EncodingKernels.h"

#include "diecast/Support/Arithmetic.h"

namespace diecast::cuda {

using namespace encoder;

/// The build writes that file.
constexpr const char *encoderPtx =
#include "Runtime/Weights/Kernels.ptx.inc"
    ;

Grid describeGrid(const std::vector<int64_t> &shape,
                  const std::vector<int64_t> &group) {
  Grid grid;
  int64_t axis = std::ssize(group) - 1, inner = 1;
  for (; axis >= 0 && group[axis] >= shape[axis]; --axis)
    inner *= shape[axis];
  if (axis < 0)
    return grid;
  grid.line = shape[axis] * inner;
  grid.span = group[axis] * inner;
  for (int64_t stride = 1; axis > 0; --axis) {
    stride *= divideUp(shape[axis], group[axis]);
    grid.outer[grid.numAxes++] = {shape[axis - 1], group[axis - 1], stride};
  }
  return grid;
}

Stage describeStage(const Encoding &encoding, CUdeviceptr scales) {
  return {.element = encoding.format.element,
          .roundsScalesDown = encoding.format.roundsScalesDown(),
          .scales = encoding.format.isScaled() ? std::bit_cast<float *>(scales)
                                               : nullptr,
          .grid = describeGrid(encoding.shape, encoding.group)};
}

bool hasExponents(const Encoding &encoding) {
  return encoding.getPlane(scalePlane).type == DType::E8M0;
}

EncodingKernels::EncodingKernels(const Device &device)
    : kernels(device, encoderPtx), clearWords(kernels.find("clearWords")),
      passOverValues(kernels.find("passOverValues")),
      finishScales(kernels.find("finishScales")) {}

void EncodingKernels::clear(CUdeviceptr address, int64_t words,
                            CUstream stream) const {
  kernels.launch(clearWords, words, {&address, &words}, stream);
}

void EncodingKernels::queue(Pass pass, CUstream stream) const {
  kernels.launch(passOverValues, divideUp(pass.count, valuesPerThread), {&pass},
                 stream);
}

void EncodingKernels::queue(Scales scales, CUstream stream) const {
  kernels.launch(finishScales, scales.count, {&scales}, stream);
}

} // namespace diecast::cuda
