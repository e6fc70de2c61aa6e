// The two ways to reduce gradients: by NCCL, and through the host.

#include "CUDA/Reducer.h"

#include "diecast/Support/Arithmetic.h"

namespace diecast::cuda {
namespace {

using namespace schedule;

DType getType(const Schedule &schedule, const Gradient &gradient) {
  return schedule.buffers[gradient.buffer].type;
}

/// Needs no link between the GPUs, and sums as a CPU job does. The GPU is idle
/// meanwhile. A rank alone has nothing to sum, and needs the host only if its
/// gradients go there.
class HostReducer final : public Reducer {
public:
  HostReducer(const Fabric &fabric, const std::deque<GpuExecutor> &executors,
              Gradients &gradients, const GpuGradients &onGpu)
      : schedule(fabric.schedule), isAlone(fabric.getSize() == 1),
        executors(executors), gradients(gradients), onGpu(onGpu) {
    int64_t most = 0;
    for (ReductionId id = 0; id < schedule.reductions.size(); ++id) {
      int64_t bytes = gradients.getScratchBytes(id);
      for (const Gradient &gradient : schedule.reductions[id].gradients)
        bytes += std::ssize(executors) * getRoom(gradient);
      most = std::max(most, bytes);
    }
    memory = Memory(most, "gradients");
  }

  /// Left to the wait, one reduction at a time needs the host's memory.
  void start(ReductionId) override {}

  void wait(ReductionId id) override {
    if (isAlone && onGpu.isInUse()) {
      for (const Gradient &gradient : schedule.reductions[id].gradients)
        onGpu.store(gradient, executors[0].getAddress(gradient.buffer), 1);
      return;
    }
    std::byte *next = memory.get();
    for (size_t i = 0; i < executors.size(); ++i)
      for (const Gradient &gradient : schedule.reductions[id].gradients) {
        executors[i].download(next, executors[i].getAddress(gradient.buffer),
                              getBytes(gradient));
        gradients.setSource(i, gradient.parameter, next);
        next += getRoom(gradient);
      }
    gradients.start(id, next);
    gradients.finish(id);
    if (onGpu.isInUse())
      for (const Gradient &gradient : schedule.reductions[id].gradients)
        onGpu.upload(gradient.parameter);
  }

  void finish() override {}
  int64_t getLinkBytes() const override { return 0; }

private:
  int64_t getBytes(const Gradient &gradient) const {
    return countBytes(
        getType(schedule, gradient),
        schedule.parameters[gradient.parameter].storage.getNumElements());
  }
  int64_t getRoom(const Gradient &gradient) const {
    return roundUp(getBytes(gradient), ShardLayout::alignment);
  }

  const Schedule &schedule;
  bool isAlone;
  const std::deque<GpuExecutor> &executors;
  Gradients &gradients;
  const GpuGradients &onGpu;
  Memory memory;
};

/// Each reduction is one group of calls, which send from the gradients' own
/// buffers while later kernels run.
class NcclReducer final : public Reducer {
public:
  NcclReducer(const Fabric &fabric, const GpuExecutor &executor,
              Gradients &gradients, const GpuGradients &onGpu)
      : fabric(fabric), schedule(fabric.schedule), layout(fabric.layout),
        executor(executor), rank(executor.getRank()),
        device(*fabric.getRank(rank).device), driver(device.driver),
        gradients(gradients), onGpu(onGpu), offsets(schedule.parameters.size()),
        results(device, "gradients"), ownStream(device.createStream()),
        // Kernels wait for staged copies, which must not wait for other ranks.
        stream(fabric.gathersByNccl() ? executor.getTransferStream()
                                      : ownStream.get()),
        computed(device.createEvent()) {
    int64_t total = 0, most = 0;
    for (const Reduction &reduction : schedule.reductions) {
      done.push_back(device.createEvent());
      for (const Gradient &gradient : reduction.gradients) {
        int64_t bytes = getOwnBytes(gradient);
        offsets[gradient.parameter] = total;
        total += roundUp(bytes, DeviceMemory::alignment);
        most = std::max(most, bytes);
        linkBytes += bytes * (fabric.getSize() - 1);
      }
    }
    results.reserve(total);
    rows = Memory(most, "gradients");
  }

  void start(ReductionId id) override {
    const char *action = "start a reduce-scatter";
    Device::Scope scope(device);
    driver.check(
        driver.cuEventRecord(computed.get(), executor.getComputeStream()),
        action);
    driver.check(driver.cuStreamWaitEvent(stream, computed.get(), 0), action);
    fabric.getCommunicator()->group([&] {
      for (const Gradient &gradient : schedule.reductions[id].gradients)
        queue(gradient);
    });
    driver.check(driver.cuEventRecord(done[id].get(), stream), action);
  }

  void wait(ReductionId id) override {
    // The default stream is that of the thread's context.
    Device::Scope scope(device);
    driver.check(driver.cuStreamWaitEvent(executor.getComputeStream(),
                                          done[id].get(), 0),
                 "wait for a reduce-scatter");
    if (onGpu.isInUse())
      for (const Gradient &gradient : schedule.reductions[id].gradients)
        onGpu.store(gradient, results.get() + offsets[gradient.parameter],
                    getDivisor(gradient));
  }

  void finish() override {
    if (onGpu.isInUse())
      return;
    for (const Reduction &reduction : schedule.reductions)
      for (const Gradient &gradient : reduction.gradients) {
        executor.download(rows.get(),
                          results.get() + offsets[gradient.parameter],
                          getOwnBytes(gradient));
        gradients.store(0, gradient.parameter, rows.get(),
                        getDivisor(gradient));
      }
  }

  int64_t getLinkBytes() const override { return linkBytes; }

private:
  int64_t getOwnBytes(const Gradient &gradient) const {
    return countBytes(getType(schedule, gradient),
                      layout.getRows(gradient.parameter, rank).count);
  }

  /// A sum of fp16 could overflow. NCCL's average rounds 1 / ranks to the
  /// dtype, so the others are divided afterwards.
  bool dividesFirst(const Gradient &gradient) const {
    return schedule.buffers[gradient.buffer].type == DType::F16;
  }
  float getDivisor(const Gradient &gradient) const {
    return dividesFirst(gradient) ? 1 : fabric.getSize();
  }

  void queue(const Gradient &gradient) const {
    const Communicator &nccl = *fabric.getCommunicator();
    ParameterId id = gradient.parameter;
    Communicator::Sum sum{
        executor.getAddress(gradient.buffer), results.get() + offsets[id],
        layout.getRows(id, 0).count, schedule.buffers[gradient.buffer].type,
        dividesFirst(gradient)};
    if (sum.count == 0)
      return;
    if (!layout.getPlacement(id).group)
      return nccl.allReduce(sum, stream);
    if (layout.getRows(id, fabric.getSize() - 1).count == sum.count)
      return nccl.reduceScatter(sum, stream);
    // A reduce-scatter would read rows of padding, which the buffer lacks.
    for (int64_t owner = 0; owner < fabric.getSize(); ++owner) {
      auto [first, count] = layout.getRows(id, owner);
      Communicator::Sum part = sum;
      part.source += countBytes(sum.type, first);
      part.count = count;
      if (count > 0)
        nccl.reduce(part, owner, stream);
    }
  }

  const Fabric &fabric;
  const Schedule &schedule;
  const WeightLayout &layout;
  const GpuExecutor &executor;
  int64_t rank;
  const Device &device;
  const Driver &driver;
  Gradients &gradients;
  const GpuGradients &onGpu;
  /// By parameter, where in `results` this rank's rows arrive.
  std::vector<int64_t> offsets;
  DeviceMemory results;
  /// Holds one gradient's, on their way to `gradients`.
  Memory rows;
  Owned<CUstream> ownStream;
  CUstream stream;
  Owned<CUevent> computed;
  /// By reduction.
  std::vector<Owned<CUevent>> done;
  int64_t linkBytes = 0;
};

} // namespace

std::unique_ptr<Reducer> createReducer(const Fabric &fabric,
                                       const std::deque<GpuExecutor> &executors,
                                       Gradients &gradients,
                                       const GpuGradients &onGpu) {
  if (fabric.getCommunicator() && !fabric.schedule.reductions.empty())
    return std::make_unique<NcclReducer>(fabric, executors.front(), gradients,
                                         onGpu);
  return std::make_unique<HostReducer>(fabric, executors, gradients, onGpu);
}

} // namespace diecast::cuda
