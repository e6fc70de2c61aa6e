// Brings the failures that kernels record to the host.

#include "CUDA/RunStatus.h"

#include "diecast/Distributed/Watchdog.h"

namespace diecast::cuda {

using gpuabi::Status;

/// A kernel waits only for copies that are already queued, which need no other
/// rank to be running, and so a long wait is a fault.
constexpr double longestFlagWaitSeconds = 10;

constexpr int reporterThreads = 256;

constexpr const char *reporterPtx = R"(
.version 7.0
.target sm_80
.address_size 64
.visible .entry report_failure(
    .param .u64 failure, .param .u64 word, .param .u64 output, .param .u64 bytes)
{
  .reg .pred %stop, %first;
  .reg .b32 %thread, %threads;
  .reg .b64 %code, %address, %at, %step, %end;
  ld.param.u64 %address, [failure];
  ld.global.u64 %code, [%address];
  setp.eq.s64 %stop, %code, -1;
  @%stop bra DONE;

  mov.u32 %thread, %tid.x;
  setp.eq.u32 %first, %thread, 0;
  ld.param.u64 %address, [word];
  @%first st.volatile.global.u64 [%address], %code;

  mov.u32 %threads, %ntid.x;
  cvt.u64.u32 %step, %threads;
  cvt.u64.u32 %at, %thread;
  ld.param.u64 %address, [output];
  ld.param.u64 %end, [bytes];
  add.u64 %at, %at, %address;
  add.u64 %end, %end, %address;
FILL:
  setp.ge.u64 %stop, %at, %end;
  @%stop bra DONE;
  st.global.u8 [%at], 255;
  add.u64 %at, %at, %step;
  bra FILL;
DONE:
  ret;
}
)";

RunStatus::RunStatus(const Device &device, CUstream idle)
    : driver(device.driver), idle(idle), status(device, "status"),
      word(device, "a failure", DeviceMemory::Place::Pinned) {
  fresh.timeoutNanoseconds =
      1e9 * std::min(readTimeout(defaultTimeout), longestFlagWaitSeconds);
  status.reserve(sizeof(Status));
  word.reserve(sizeof(uint64_t));
  Device::Scope scope(device);
  clear();
  std::tie(module, reporter) =
      device.loadOwnKernel(reporterPtx, "report_failure");
}

void RunStatus::fetch(CUstream stream) const {
  driver.check(driver.cuMemcpyDtoHAsync(
                   word.getPointer(), status.get() + offsetof(Status, failure),
                   sizeof(uint64_t), stream),
               "copy from the GPU");
}

void RunStatus::report(CUstream stream, CUdeviceptr output,
                       int64_t bytes) const {
  CUdeviceptr failure = status.get() + offsetof(Status, failure),
              to = word.get();
  void *arguments[] = {&failure, &to, &output, &bytes};
  driver.check(driver.cuLaunchKernel(reporter, 1, 1, 1, reporterThreads, 1, 1,
                                     0, stream, arguments, nullptr),
               "launch a kernel");
}

volatile uint64_t &RunStatus::getWord() const {
  return *reinterpret_cast<uint64_t *>(word.getPointer());
}

std::optional<uint64_t> RunStatus::peek() const {
  uint64_t failure = getWord();
  return failure == Status::noFailure ? std::nullopt : std::optional(failure);
}

void RunStatus::clear() {
  getWord() = Status::noFailure;
  const char *action = "copy to the GPU";
  driver.check(
      driver.cuMemcpyHtoDAsync(status.get(), &fresh, sizeof(fresh), idle),
      action);
  driver.check(driver.cuStreamSynchronize(idle), action);
}

} // namespace diecast::cuda
