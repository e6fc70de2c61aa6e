// The calls of HostABI.h, which the output of diecast-lower-to-host makes.

#include "diecast/Artifact/HostABI.h"

#include "CpuProduct.h"
#include "LaunchMemory.h"
#include "Process.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

#include <mutex>

using namespace diecast;
using namespace diecast::hosted;
using cuda::Device;

template <typename Request> static Request &open(int64_t address) {
  auto &request = *std::bit_cast<Request *>(address);
  if (request.version != hostabi::currentVersion)
    throw Error(concat("the code was lowered for version ", request.version,
                       " of libDiecastHostRuntime, and this is version ",
                       hostabi::currentVersion, "; lower it again"));
  return request;
}

template <typename Request>
static std::span<const hostabi::Shard> getShards(const Request &request) {
  return {reinterpret_cast<const hostabi::Shard *>(&request + 1),
          size_t(request.numShards)};
}

static void *toPointer(int64_t address) {
  return std::bit_cast<void *>(address);
}

static cpu::Gemm getShape(const hostabi::Product &p) {
  return {.m = p.m,
          .n = p.n,
          .k = p.k,
          .weight = {.rowsPerShard = p.rowsPerShard,
                     .columns = p.columns,
                     .element = DType(p.element),
                     .scales = {p.scaleBytes, p.scaleRows, p.scaleColumns,
                                p.scalesPerExpert, p.layerRows}},
          .contractionAxis = p.axis,
          .firstRow = p.firstRow,
          .firstColumn = p.firstColumn,
          .compute = DType(p.compute),
          .output = DType(p.output),
          .inputType = DType(p.inputType),
          .biasType = DType(p.biasType),
          .resultType = DType(p.resultType)};
}

int64_t diecastHostMultiply(int64_t product) {
  return orDie([&] {
    const auto &request = open<hostabi::Product>(product);
    ChosenExperts experts{std::bit_cast<const int64_t *>(request.experts),
                          request.numExperts, request.expertsPerShard};
    for (int64_t row = 0; experts.perShard && row < request.m; ++row)
      if (experts.numbers[row] < 0 || experts.numbers[row] >= experts.count)
        return false;
    std::vector<cpu::Shard> shards;
    for (const hostabi::Shard &shard : getShards(request))
      shards.push_back({toPointer(shard.data), toPointer(shard.scales)});
    multiplyOnCpu(getShape(request),
                  {toPointer(request.input), shards.data(),
                   toPointer(request.bias), toPointer(request.result)},
                  /*threads=*/0, experts);
    return true;
  });
}

/// Kernels share their status and scratch, so each thread has its own.
static cuda::LaunchMemory &getMemory(const Device &device) {
  static thread_local std::map<const Device *, cuda::LaunchMemory> memories;
  return memories.try_emplace(&device, device).first->second;
}

void diecastHostPrepareLaunch(int64_t launch) {
  onDevice([&](const Device &device) {
    auto &request = open<hostabi::Launch>(launch);
    cuda::LaunchMemory &memory = getMemory(device);
    // The host has not yet said on which stream the kernel runs.
    memory.prepare(request, getShards(request), memory.ownStream.get());
    device.driver.check(
        device.driver.cuStreamSynchronize(memory.ownStream.get()),
        "copy to the GPU");
  });
}

int64_t diecastHostGetScratch(int64_t slot, int64_t bytes) {
  return onDevice([&](const Device &device) {
    return int64_t(getMemory(device).getScratch(slot, bytes));
  });
}

int64_t diecastHostGetReadable(int64_t slot, int64_t data, int64_t bytes) {
  return onDevice([&](const Device &device) {
    if (bytes == 0 || cuda::locate(device, toPointer(data)).isKnown)
      return data;
    cuda::LaunchMemory &memory = getMemory(device);
    CUdeviceptr copy = memory.getScratch(slot, bytes);
    cuda::copyAndWait(device.driver, copy, toPointer(data), bytes,
                      memory.ownStream.get());
    return int64_t(copy);
  });
}

int64_t diecastHostCheckLaunches() {
  return onDevice(
      [](const Device &device) { return !getMemory(device).takeFailure(); });
}

namespace {

struct Constants {
  using Copies =
      std::map<std::pair<const Device *, int64_t>, cuda::DeviceMemory>;

  /// It is never destroyed, since modules are unloaded while the process exits.
  static Constants &get() {
    static auto *constants = new Constants;
    return *constants;
  }

  std::mutex mutex;
  std::map<int64_t, Copies> byOwner;
};

} // namespace

int64_t diecastHostGetConstant(int64_t owner, int64_t data, int64_t bytes) {
  return onDevice([&](const Device &device) {
    Constants &constants = Constants::get();
    std::scoped_lock lock(constants.mutex);
    cuda::DeviceMemory &copy =
        constants.byOwner[owner]
            .try_emplace({&device, data}, device, "a constant")
            .first->second;
    if (bytes > copy.getSize()) {
      copy.reserve(bytes);
      cuda::copyAndWait(device.driver, copy.get(), toPointer(data), bytes,
                        getMemory(device).ownStream.get());
    }
    return int64_t(copy.get());
  });
}

void diecastHostFreeConstants(int64_t owner) {
  Constants &constants = Constants::get();
  std::scoped_lock lock(constants.mutex);
  constants.byOwner.erase(owner);
}
