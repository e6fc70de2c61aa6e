// Measures and encodes a weight on a GPU, with the runtime's own kernels.

#include "OpGpu.h"

#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

namespace diecast {
namespace {

using namespace encoder;

class GpuEncodingOp final : public GpuOp {
public:
  GpuEncodingOp(OpShape given, std::shared_ptr<const Gpu> gpu)
      : GpuOp(std::move(given), std::move(gpu)) {
    if (shape.weight.shape.size() > maxAxes)
      throw Error(concat("a GPU encodes tensors of up to ", maxAxes,
                         " axes, found ", printShape(shape.weight.shape)));
  }

  /// The losses, and then in fp32 the scales that are stored as exponents.
  int64_t getWorkspaceBytes(int64_t) const override {
    return sizeof(Counts) +
           (keepsScalesApart() ? shape.weight.getNumScales() * 4 : 0);
  }

private:
  bool keepsScalesApart() const {
    return shape.kind == OpShape::Kind::Encode &&
           cuda::hasExponents(shape.weight);
  }

  Losses queue(const Operands &operands, CUdeviceptr workspace,
               CUstream stream) const override {
    const Encoding &weight = shape.weight;
    const cuda::Driver &driver = *gpu->driver;
    const cuda::EncodingKernels &kernels = gpu->encoding;
    bool encodes = shape.kind == OpShape::Kind::Encode;
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    driver.check(driver.cuStreamIsCapturing(stream, &capture),
                 "use the stream");
    if (encodes && capture != CU_STREAM_CAPTURE_STATUS_NONE)
      throw Error("encoding waits to learn whether values were lost, which a "
                  "captured stream cannot; encode before the capture");

    CUdeviceptr grid = keepsScalesApart()
                           ? workspace + sizeof(Counts)
                           : std::bit_cast<CUdeviceptr>(
                                 encodes ? operands.scales : operands.result);
    Pass pass{.task = Task::Measure,
              .count = weight.getNumElements(),
              .source = {.codes = operands.input,
                         .element = shape.input,
                         .narrowing = Narrowing::get(weight.format)},
              .last = cuda::describeStage(weight, grid)};
    int64_t scales = weight.getNumScales();
    if (scales && operands.maxima) {
      driver.check(driver.cuMemcpyDtoDAsync(
                       grid, std::bit_cast<CUdeviceptr>(operands.maxima),
                       scales * sizeof(float), stream),
                   "copy on the GPU");
    } else if (scales) {
      kernels.clear(grid, scales, stream);
      kernels.queue(pass, stream);
    }
    if (!encodes)
      return {};
    if (scales)
      kernels.queue(Scales{.grid = pass.last.scales,
                           .bytes = keepsScalesApart() ? static_cast<uint8_t *>(
                                                             operands.scales)
                                                       : nullptr,
                           .count = scales,
                           .rule = ScaleRule::get(weight.format)},
                    stream);

    pass.task = Task::Encode;
    pass.codes = operands.codes;
    pass.storageLosses = pass.lastLosses = std::bit_cast<Counts *>(workspace);
    kernels.clear(workspace, sizeof(Counts) / sizeof(uint32_t), stream);
    kernels.queue(pass, stream);
    Counts lost{};
    const char *action = "encode a weight";
    driver.check(
        driver.cuMemcpyDtoHAsync(&lost, workspace, sizeof lost, stream),
        action);
    driver.check(driver.cuStreamSynchronize(stream), action);
    return {lost.clipped, lost.zeroed, lost.infinite};
  }
};

} // namespace

std::unique_ptr<WeightOp>
createGpuEncodingOp(OpShape shape, std::shared_ptr<const WeightOp::Gpu> gpu) {
  return std::make_unique<GpuEncodingOp>(std::move(shape), std::move(gpu));
}

} // namespace diecast
