// Opens a GPU for the ops on encoded weights, with the kernels that all need.

#include "OpGpu.h"

#include "LaunchMemory.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

#include <mutex>

namespace diecast {

using cuda::Device;
using cuda::LaunchTables;

std::shared_ptr<const cuda::Driver> cuda::getSharedDriver(bool simulate,
                                                          int capability) {
  static std::mutex mutex;
  static std::array<std::weak_ptr<const Driver>, 2> drivers;
  std::scoped_lock lock(mutex);
  std::shared_ptr<const Driver> driver = drivers[simulate].lock();
  if (!driver)
    drivers[simulate] = driver =
        std::make_shared<Driver>(simulate, /*devices=*/1, capability);
  return driver;
}

/// The tables are zero from here on.
constexpr size_t givenBytes =
    offsetof(LaunchTables, status) + offsetof(gpuabi::Status, tickets);

/// Each thread of `write_tables` writes one word. TMA reads a tensor map
/// through another proxy, so the kernel that writes one has to release it.
static std::string printKernels(const gpuabi::Target &target) {
  return concat(target.hasTensorMaps ? ".version 8.3\n.target sm_90"
                                     : ".version 7.0\n.target sm_80",
                R"(
.address_size 64
.visible .entry write_tables(.param .u64 to, .param .align 8 .b8 given[)",
                givenBytes, R"(])
{
  .reg .pred %isGiven, %isInside;
  .reg .b32 %index, %block, %threads, %word;
  .reg .b64 %offset, %from, %to;
  mov.u32 %index, %tid.x;
  mov.u32 %block, %ctaid.x;
  mov.u32 %threads, %ntid.x;
  mad.lo.u32 %index, %block, %threads, %index;
  mul.wide.u32 %offset, %index, 4;
  setp.lt.u64 %isGiven, %offset, )",
                givenBytes, R"(;
  setp.lt.u64 %isInside, %offset, )",
                sizeof(LaunchTables), R"(;
  mov.u64 %from, given;
  add.u64 %from, %from, %offset;
  mov.u32 %word, 0;
  @%isGiven ld.param.u32 %word, [%from];
  ld.param.u64 %to, [to];
  add.u64 %to, %to, %offset;
  @%isInside st.global.u32 [%to], %word;
)",
                target.hasTensorMaps
                    ? "  fence.proxy.tensormap::generic.release.sys;\n"
                    : "",
                R"(  ret;
}
.visible .entry index_out_of_range(.param .u64 status)
{
  .reg .pred %hasFailed;
  .reg .b64 %status, %failure;
  ld.param.u64 %status, [status];
  ld.global.u64 %failure, [%status];
  setp.ne.s64 %hasFailed, %failure, -1;
  @%hasFailed trap;
  ret;
}
)");
}

static const gpuabi::Target &getTarget(const Device &device) {
  if (const gpuabi::Target *target = device.findTarget())
    return *target;
  throw Error(concat("the GPU '", device.getName(), "' runs none of ",
                     gpuabi::listTargets(), "; use a newer GPU, or the CPU"));
}

WeightOp::Gpu::Gpu(int ordinal, const gpuabi::Target *simulated)
    : driver(cuda::getSharedDriver(simulated,
                                   simulated ? simulated->capability : 0)),
      device(*driver, ordinal), target(getTarget(device)), encoding(device),
      kernels(device, printKernels(target).c_str()),
      writer(kernels.find("write_tables")),
      trap(kernels.find("index_out_of_range")) {}

void WeightOp::Gpu::checkReaches(const char *name, const void *data) const {
  cuda::Place place = cuda::locate(device, data);
  if (place.gpu ? place.gpu != device.getOrdinal() : !place.isKnown)
    throw Error(concat("expected the ", name, " in the memory of GPU ",
                       device.getOrdinal()));
}

void WeightOp::Gpu::writeTables(CUdeviceptr to, LaunchTables tables,
                                CUstream stream) const {
  kernels.launch(writer, sizeof tables / sizeof(uint32_t), {&to, &tables},
                 stream);
}

void WeightOp::Gpu::trapOnFailure(CUdeviceptr status, CUstream stream) const {
  kernels.launch(trap, 1, {&status}, stream);
}

Losses GpuOp::compute(const Operands &operands) const {
  Device::Scope scope(gpu->device);
  auto check = [&](const char *name, const void *data, int64_t alignment) {
    checkAlignment(name, data, alignment);
    gpu->checkReaches(name, data);
  };
  forEachBuffer(operands, [&](const char *name, const void *data, DType) {
    check(name, data, data == operands.codes ? gpuabi::shardAlignment : 16);
  });
  check("workspace", operands.workspace, gpuabi::shardAlignment);
  return queue(operands, std::bit_cast<CUdeviceptr>(operands.workspace),
               CUstream(operands.stream));
}

std::shared_ptr<const WeightOp::Gpu>
WeightOp::openGpu(int ordinal, const std::string &simulated) {
  const gpuabi::Target *target = gpuabi::findTarget(simulated);
  if (!target && !simulated.empty())
    throw Error(concat("expected to simulate one of ", gpuabi::listTargets(),
                       ", found '", simulated, "'"));
  return std::make_shared<Gpu>(ordinal, target);
}

std::string_view WeightOp::getTargetName(const Gpu &gpu) {
  return gpu.target.name;
}

std::unique_ptr<WeightOp> WeightOp::createOnGpu(OpShape shape,
                                                std::shared_ptr<const Gpu> gpu,
                                                const std::string &artifact) {
  if (!shape.isCompiled())
    return createGpuEncodingOp(std::move(shape), std::move(gpu));
  if (artifact.empty())
    throw Error("expected the artifact of the op's source, found none");
  return createCompiledOp(std::move(shape), std::move(gpu),
                          readArtifact(artifact));
}

} // namespace diecast
