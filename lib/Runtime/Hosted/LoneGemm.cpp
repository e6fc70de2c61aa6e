// One fused GEMM that runs on its caller's pointers and stream.

#include "diecast/Runtime/LoneGemm.h"

#include "CUDA/KernelCall.h"
#include "CpuProduct.h"
#include "LaunchMemory.h"
#include "OpGpu.h"
#include "Plan/Sizes.h"
#include "diecast/Numerics/EncodeWhole.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

#include <mutex>

namespace diecast {

using cuda::Device;
using cuda::Driver;

class LoneGemm::Gpu {
public:
  Gpu(Artifact compiled, bool simulate)
      : artifact(std::move(compiled)), schedule(artifact.schedule),
        driver(cuda::getSharedDriver(
            simulate, int(gpuabi::findTarget(schedule.target)->capability))),
        device(*driver, driver->findCurrentDevice().value_or(0), artifact) {
    Device::Scope scope(device);
    memory.emplace(device);
    latest = device.createEvent();
  }

  ~Gpu() {
    Device::Scope scope(device);
    driver->cuCtxSynchronize();
  }

  bool reaches(const void *pointer) const {
    cuda::Place place = cuda::locate(device, pointer);
    return place.gpu ? place.gpu == device.getOrdinal() : place.isKnown;
  }

  void download(void *to, const void *from, int64_t bytes,
                CUstream stream) const {
    const char *action = "copy a weight from the GPU";
    driver->check(driver->cuMemcpyDtoHAsync(
                      to, std::bit_cast<CUdeviceptr>(from), bytes, stream),
                  action);
    driver->check(driver->cuStreamSynchronize(stream), action);
  }

  void launch(const LinearShape &shape, const ShardLayout::Slot &slot,
              const Operands &operands, CUstream stream) {
    // A graph would keep the addresses of tables that later launches replace.
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    driver->check(driver->cuStreamIsCapturing(stream, &capture),
                  "use the stream");
    if (capture != CU_STREAM_CAPTURE_STATUS_NONE)
      throw Error(
          "a GEMM cannot be launched on a stream that is being captured");

    std::scoped_lock lock(mutex);
    // Launches share their scratch, so those of other streams come first.
    driver->check(driver->cuStreamWaitEvent(stream, latest.get(), 0),
                  "order two streams");
    bind(shape, slot, operands, stream).launch(*driver, stream);
    driver->check(driver->cuEventRecord(latest.get(), stream),
                  "record an event");
  }

  const Artifact artifact;
  const schedule::Schedule &schedule;
  const std::shared_ptr<const Driver> driver;
  const Device device;

private:
  /// In the order that GpuABI.h gives.
  cuda::KernelCall bind(const LinearShape &shape, const ShardLayout::Slot &slot,
                        const Operands &operands, CUstream stream) {
    InputShapes shapes{{operands.rows, shape.k}, {shape.n}};
    Sizes sizes(schedule, shapes);
    const auto &step = std::get<schedule::Launch>(schedule.steps.back());
    const schedule::Variant &variant = *std::ranges::find_if(
        step.variants, [&](const schedule::Variant &each) {
          return sizes.get(each.blocks) != 0;
        });
    if (sizes.get(variant.blocks) > INT32_MAX)
      sizes.refuse("a kernel would need more blocks than a GPU can launch");
    const schedule::Kernel &kernel = schedule.kernels[variant.kernel];

    auto getAddress = std::bit_cast<int64_t, const void *>;
    int64_t packed = getAddress(operands.packed);
    hostabi::Shard shard{packed, packed + slot.offsets[scalePlane],
                         slot.planes[codesPlane].getByteSize()};
    auto [in, own] = std::pair(kernel.inputBox, kernel.shardBox);
    hostabi::Launch tables{
        .inputBox = {in.rows, in.bytes, in.pitch},
        .shardBox = {own.rows, own.bytes, own.pitch},
        .input = getAddress(operands.input),
        .inputBytes = countBytes(shape.compute, operands.rows * shape.k)};
    memory->prepare(tables, {&shard, 1}, stream);
    const schedule::Buffer &sums = schedule.buffers[step.results.back()];

    std::vector<int64_t> values{tables.input};
    if (shape.bias)
      values.push_back(getAddress(operands.bias));
    values.push_back(getAddress(operands.output));
    values.push_back(int64_t(memory->getScratch(
        0, countBytes(sums.type, sizes.get(sums.elements)))));
    for (schedule::SizeId id : step.sizes)
      values.push_back(sizes.get(id));
    values.insert(values.end(), {tables.shards, slot.rowsPerRank, 0, 0});
    if (in.rows || own.rows)
      values.push_back(tables.maps);
    values.insert(values.end(), {tables.status, 0});
    return {device.getFunction(variant.kernel),
            unsigned(sizes.get(variant.blocks)),
            unsigned(kernel.threads),
            unsigned(kernel.sharedBytes),
            {values.begin(), values.end()}};
  }

  std::mutex mutex;
  std::optional<cuda::LaunchMemory> memory;
  /// The end of the latest launch.
  cuda::Owned<CUevent> latest;
};

static ShardLayout::Slot layOut(const LinearShape &shape) {
  Encoding encoding = shape.getEncoding();
  return ShardLayout({&encoding, 1}, 1, gpuabi::shardAlignment).getSlot(0);
}

LoneGemm::LoneGemm(const LinearShape &shape, int64_t threads)
    : shape(shape), slot(layOut(shape)), threads(threads) {}

LoneGemm::LoneGemm(const LinearShape &shape, Artifact artifact, bool simulate)
    : shape(shape), slot(layOut(shape)),
      gpu(std::make_unique<Gpu>(std::move(artifact), simulate)) {}

LoneGemm::~LoneGemm() = default;

std::vector<std::string> LoneGemm::pack(const TensorView &weight, void *packed,
                                        void *stream) const {
  Encoding encoding = shape.getEncoding();
  if (weight.shape != encoding.shape || !isPlainFloat(weight.element.type))
    throw Error(concat("expected a weight of fp32, bf16 or fp16 in the shape ",
                       printShape(encoding.shape), ", found ",
                       weight.element.getName(), " ",
                       printShape(weight.shape)));
  std::optional<Device::Scope> scope;
  if (gpu)
    scope.emplace(gpu->device);
  auto isOnGpu = [&](const void *pointer) {
    return gpu && cuda::locate(gpu->device, pointer).gpu;
  };

  std::vector<std::byte> bytes;
  if (isOnGpu(weight.data)) {
    bytes.resize(weight.getByteSize());
    gpu->download(bytes.data(), weight.data, std::ssize(bytes),
                  CUstream(stream));
  }
  EncodedTensor encoded =
      encodeWhole(weight.name, weight.element.type,
                  bytes.empty() ? weight.data : bytes.data(), {encoding},
                  /*failOnOverflow=*/true);
  bytes.assign(getPackedBytes(), {});
  for (size_t plane = 0; plane < encoded.planes.size(); ++plane)
    std::ranges::copy(encoded.planes[plane], &bytes[slot.offsets[plane]]);
  if (isOnGpu(packed))
    cuda::copyAndWait(*gpu->driver, std::bit_cast<CUdeviceptr>(packed),
                      bytes.data(), std::ssize(bytes), CUstream(stream));
  else
    std::ranges::copy(bytes, static_cast<std::byte *>(packed));
  return encoded.warnings;
}

void LoneGemm::check(const Operands &operands) const {
  if (!shape.bias != !operands.bias)
    throw Error(shape.bias ? "expected a bias, found null"
                           : "found a bias, and the GEMM was made without one");
  struct Buffer {
    const char *name;
    const void *data;
    DType type;
    int64_t elements;
  };
  std::vector<Buffer> buffers{
      {"output", operands.output, shape.output, operands.rows * shape.n},
      {"input", operands.input, shape.compute, operands.rows * shape.k},
      {"packed weight", operands.packed, DType::I8, getPackedBytes()}};
  if (shape.bias)
    buffers.push_back({"bias", operands.bias, *shape.bias, shape.n});

  auto output = std::bit_cast<int64_t>(operands.output);
  int64_t end = output + countBytes(shape.output, buffers[0].elements);
  for (const Buffer &buffer : buffers) {
    auto start = std::bit_cast<int64_t>(buffer.data);
    bool isPacked = buffer.type == DType::I8;
    int64_t alignment = isPacked ? (gpu ? gpuabi::shardAlignment : 4)
                                 : (gpu ? 16 : getByteWidth(buffer.type));
    if (!start || start % alignment)
      throw Error(concat("expected the ", buffer.name, " at a multiple of ",
                         alignment, " bytes, found ",
                         start ? "another address" : "null"));
    if (gpu && !gpu->reaches(buffer.data))
      throw Error(concat("expected the ", buffer.name, " in the memory of GPU ",
                         gpu->device.getOrdinal()));
    if (&buffer != buffers.data() && start < end &&
        output < start + countBytes(buffer.type, buffer.elements))
      throw Error(concat("the output overlaps the ", buffer.name));
  }
}

void LoneGemm::launch(const Operands &operands, void *stream) const {
  int64_t mostRows = INT64_MAX / 8 / std::max(shape.n, shape.k);
  if (operands.rows < 0 || operands.rows > mostRows)
    throw Error(concat("expected a number of rows, found ", operands.rows));
  if (operands.rows == 0)
    return;
  if (gpu) {
    Device::Scope scope(gpu->device);
    check(operands);
    return gpu->launch(shape, slot, operands, CUstream(stream));
  }
  check(operands);
  WeightMatrix matrix =
      *WeightMatrix::get(shape.getEncoding(), shape.getWindow());
  const auto *packed = static_cast<const std::byte *>(operands.packed);
  cpu::Shard shard{packed, packed + slot.offsets[scalePlane]};
  multiplyOnCpu({.m = operands.rows,
                 .n = shape.n,
                 .k = shape.k,
                 .weight = {.rowsPerShard = slot.rowsPerRank,
                            .columns = matrix.columns,
                            .element = shape.format.element,
                            .scales = *matrix.scales},
                 .contractionAxis = shape.axis,
                 .compute = shape.compute,
                 .output = shape.output,
                 .inputType = shape.compute,
                 .biasType = shape.bias.value_or(DType::F32),
                 .resultType = shape.output},
                {operands.input, &shard, operands.bias, operands.output},
                threads);
}

} // namespace diecast
