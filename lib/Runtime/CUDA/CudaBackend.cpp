// Executes a schedule on GPUs, all of this process's ranks at once.

#include "Backend.h"
#include "CUDA/Reducer.h"
#include "Training/GpuMasters.h"
#include "Weights/GpuLoader.h"
#include "Weights/Loader.h"
#include "Weights/MasterEncoder.h"
#include "Weights/Replace.h"
#include "diecast/Distributed/Watchdog.h"
#include "diecast/Support/Interruption.h"

#include <utility>

namespace diecast {
namespace {

using namespace cuda;

/// Keeps work that is no part of a call out of the simulator's counters.
struct Uncounted {
  explicit Uncounted(const Driver &driver) : driver(driver) { pause(true); }
  Uncounted(const Uncounted &) = delete;
  ~Uncounted() { pause(false); }

  void pause(bool paused) const {
    if (driver.isSimulated())
      driver.diecastSimulatorPauseCounters(paused);
  }

  const Driver &driver;
};

class CudaBackend final : public Backend {
public:
  CudaBackend(const Artifact &artifact, const SessionOptions &options,
              World &world, const ThreadPool &pool)
      : world(world), pool(pool), fabric(artifact, options, world) {
    world.together([&] {
      for (int64_t rank : world.getLocalRanks())
        executors.emplace_back(fabric, modelPlan, rank);
      masters.emplace(fabric.schedule, fabric.layout, world);
      gradients.emplace(fabric.schedule, fabric.layout, world, pool);
      gpuGradients.emplace(fabric, executors, *gradients);
      reducer = createReducer(fabric, executors, *gradients, *gpuGradients);
    });
  }

  /// Taking weights from memory counts as a call of its own.
  void locateWeights(Checkpoint &tensors,
                     std::span<void *const> streams) override {
    hasCounted = true;
    beginCall();
    hasCounted = true;
    hasHashed = false;
    cuda::locateWeights(fabric, world, streams, tensors);
  }

  LoadReport loadWeights(const FoundWeights &found, bool keepsOld) override {
    std::optional<Uncounted> uncounted;
    if (!found.isInMemory)
      uncounted.emplace(fabric.getDriver());
    // Any rank's queued runs may still read this one's rows.
    upload(&GpuExecutor::finish);
    LoadReport report = cuda::loadWeights(
        fabric, found, world, pool, *masters, keepsOld,
        [&](const Weights &host, std::span<const schedule::ParameterId> ids) {
          forEachExecutor([&](GpuExecutor &executor) {
            executor.uploadParameters(host, ids);
          });
        });
    hasCountedLoad = found.isInMemory;
    if (hasCountedLoad)
      readCounters();
    return report;
  }

  void moveMasters(std::span<void *const> places, bool hasValues) override {
    world.together([&] {
      if (executors.size() > 1)
        throw Error("masters on a GPU need a process for each rank; start "
                    "those, or leave the masters on the host");
      if (!masters->isOnHost())
        throw Error("the masters have been moved already");
      gpuMasters.emplace(fabric, executors.front().getRank(), *masters, places);
      masterEncoder.emplace(fabric, executors.front().getRank(), *masters);
    });
    world.together(
        [&] { masters->moveTo(places, gpuMasters->getLink(), hasValues); });
  }

  /// It counts as the start of the next call.
  uint64_t hashMovedMasters(void *stream) override {
    hasCounted = hasHashed = true;
    beginCall();
    return gpuMasters->hash(
        executors.front().chooseStream(static_cast<CUstream>(stream)));
  }

  UpdateReport encodeMasters(std::span<void *const> streams) override {
    beginCall();
    if (!masters->isOnHost())
      return encodeOnGpu(streams);
    HostWeights host(fabric.layout, world);
    UpdateReport report = diecast::encodeMasters(fabric.schedule, *masters,
                                                 *host.weights, world, pool);
    upload([&](GpuExecutor &executor) {
      executor.uploadParameters(*host.weights, masters->getForms());
    });
    return report;
  }

  const Masters &getMasters() const override { return *masters; }
  Gradients &getGradients() override { return *gradients; }

  void setGradientDestinations(size_t position,
                               std::span<void *const> destinations) override {
    gpuGradients->setDestinations(position, destinations);
  }

  void readPlane(schedule::ParameterId id, size_t plane, int64_t rank,
                 std::byte *destination) const override {
    const auto &[group, slot] = fabric.layout.getPlacement(id);
    const GpuExecutor &executor =
        executors[group ? rank - executors.front().getRank() : 0];
    executor.download(destination,
                      fabric.getBuffer(id, executor.getRank()) +
                          slot.offsets[plane],
                      fabric.layout.getStretch(id, plane, rank).bytes);
  }

  void readResident(size_t position, std::byte *values) const override {
    const GpuExecutor &executor = executors.front();
    executor.download(values, fabric.getResident(position, executor.getRank()),
                      fabric.layout.getResidentExtent(position).bytes);
  }

  void prepare(size_t position, BoundInputs inputs) override {
    hasCounted |= position == 0 && !std::exchange(hasHashed, false);
    beginCall();
    auto plan = plans.get(inputs.shapes, [&] {
      return makeGpuPlan(fabric, modelPlan, inputs.shapes);
    });
    executors[position].prepare(std::move(plan), std::move(inputs));
  }

  const Plan &getPlan(size_t position) const override {
    return executors[position].getPlan();
  }

  void setOutputs(size_t position,
                  std::span<void *const> destinations) override {
    beginCall();
    executors[position].setOutputs(destinations);
  }

  void setLateInput(size_t position, size_t input, const void *data) override {
    executors[position].setLateInput(input, data);
  }

  void run(const RunOptions &options, StepRange range) override {
    // The two passes of a step count as one call.
    hasCounted &= !range.resumes();
    beginCall();
    hasCounted = true;
    hasHashed = false;
    bool isCollective =
        fabric.getCommunicator() || !fabric.schedule.reductions.empty();
    bool waits =
        options.waits || isCollective ||
        std::ranges::any_of(executors, [](const GpuExecutor &executor) {
          return executor.getTensors().holdsHostMemory();
        });
    if (isCollective) {
      // A rank that stops short leaves the others waiting, in NCCL or in a
      // reduction through the host.
      Interruption::Scope uninterrupted(nullptr);
      Watchdog watchdog(fabric.getCommunicator() ? world.getTimeout() : 0,
                        fabric.schedule.reductions.empty()
                            ? "finish its all-gathers"
                            : "finish its collectives");
      world.abandonOnError([&] { execute(options, range, waits); });
    } else {
      execute(options, range, waits);
    }
    readCounters();
    if (!waits)
      return;
    throwFailure();
    for (const GpuExecutor &executor : executors)
      executor.getTensors().deliver(range);
  }

  void wait() override {
    breakOffOnError([&] { finish(); });
    readCounters();
    throwFailure();
  }

  std::vector<TensorView> getOutputs(size_t position) override {
    std::vector<TensorView> outputs = executors[position].getOutputs();
    if (gpuGradients->isInUse() && hasGradients)
      gpuGradients->download();
    gradients->view(position, outputs);
    readCounters();
    return outputs;
  }

  SessionFigures getFigures(bool hasRun) const override {
    const Device &device = *fabric.getRank(executors.front().getRank()).device;
    SessionFigures figures{.gather = fabric.getMode(),
                           .weightBytes = fabric.layout.getBytesPerRank(),
                           .device = device.getName(),
                           .deviceIndex = device.getOrdinal()};
    if (hasRun) {
      const GpuPlan &plan = executors.front().getPlan();
      plan.report(figures);
      figures.arenaBytes = executors.front().getArenaBytes();
      figures.linkBytes =
          executors.front().getLinkBytes() + reducer->getLinkBytes();
      figures.stagedParameters = plan.stagedParameters;
    }
    if (hasRun || hasCountedLoad)
      figures.simulatorCounters = counters;
    if (figures.gather == GatherMode::Auto)
      figures.gather =
          figures.stagedParameters ? GatherMode::Staged : GatherMode::Direct;
    return figures;
  }

private:
  template <typename Work> void forEachExecutor(const Work &work) {
    forEachRank(executors.size(),
                [&](size_t i) { std::invoke(work, executors[i]); });
  }

  /// No rank goes on, and reads another's rows, until all have arrived.
  void upload(const std::function<void(GpuExecutor &)> &copy) {
    forEachExecutor(&GpuExecutor::dropKeptResults);
    world.together([&] { forEachExecutor(copy); });
  }

  UpdateReport encodeOnGpu(std::span<void *const> streams) {
    GpuExecutor &executor = executors.front();
    executor.dropKeptResults();
    CUstream stream = nullptr;
    world.together([&] {
      if (!streams.empty()) {
        stream = executor.chooseStream(static_cast<CUstream>(streams.front()));
        return;
      }
      const Device &device = *fabric.getRank(executor.getRank()).device;
      Device::Scope scope(device);
      device.driver.check(device.driver.cuCtxSynchronize(),
                          "finish the GPU's work");
      stream = executor.getComputeStream();
    });
    return masterEncoder->encode(stream, world);
  }

  /// Blocks the host once, for any number of ranks.
  void finish() {
    for (size_t i = 1; i < executors.size(); ++i)
      executors.front().follow(executors[i]);
    forEachRank(1, [&](size_t) { executors.front().finish(); });
  }

  void beginCall() {
    hasCountedLoad = false;
    if (const Driver &driver = fabric.getDriver();
        std::exchange(hasCounted, false) && driver.isSimulated())
      driver.diecastSimulatorClearCounters();
  }

  void readCounters() {
    if (const Driver &driver = fabric.getDriver(); driver.isSimulated())
      counters = driver.diecastSimulatorGetCounters();
  }

  void queue(size_t position) {
    const schedule::Step &step = fabric.schedule.steps[position];
    if (const auto *start = std::get_if<schedule::ReduceStart>(&step))
      reducer->start(start->reduction);
    else if (const auto *wait = std::get_if<schedule::ReduceWait>(&step))
      reducer->wait(wait->reduction);
    else
      forEachRank(executors.size(),
                  [&](size_t i) { executors[i].queue(position); });
  }

  void queueSteps(StepRange range) {
    if (range.end - range.begin == fabric.schedule.steps.size() &&
        std::ranges::all_of(executors, &GpuExecutor::hasOnlyKernels))
      return forEachExecutor(&GpuExecutor::queueAll);
    // A full stream blocks the host, so no rank's whole run is queued first.
    for (size_t step = range.begin; step < range.end; ++step)
      if (!range.skips(fabric.schedule.steps[step]))
        queue(step);
  }

  /// Throws only for a stream that cannot be used, an error of the driver, or
  /// an interruption.
  void execute(const RunOptions &options, StepRange range, bool waits) {
    std::vector<CUstream> streams;
    forEachRank(executors.size(), [&](size_t i) {
      std::optional<CUstream> given;
      if (!options.streams.empty())
        given = static_cast<CUstream>(options.streams[i]);
      else if (gpuGradients->isInUse())
        given = CU_STREAM_LEGACY;
      streams.push_back(executors[i].chooseStream(given));
    });
    breakOffOnError([&] {
      forEachRank(executors.size(), [&](size_t i) {
        executors[i].start(streams[i], options.repeatsInputs, range);
      });
      queueSteps(range);
      forEachExecutor(
          [&](GpuExecutor &executor) { executor.end(waits, range); });
      if (waits)
        finish();
      hasGradients = !range.isForwardOnly;
      if (hasGradients)
        reducer->finish();
    });
  }

  void breakOffOnError(const std::function<void()> &work) {
    try {
      work();
    } catch (const Error &) {
      // Kernels cannot be called back, so they run on while the caller returns.
      if (Interruption::hasStopped())
        throw;
      if (Communicator *communicator = fabric.getCommunicator())
        communicator->abort();
      forEachExecutor(&GpuExecutor::breakOff);
      // The kernels after one that fails read what it did not write, which the
      // simulator reports. The failure is the cause.
      throwFailure();
      throw;
    }
  }

  /// Every rank's failure is taken, so that none is left for the next call.
  void throwFailure() {
    std::optional<std::string> first;
    for (size_t i = 0; i < executors.size(); ++i) {
      try {
        executors[i].throwFailure();
      } catch (const Error &error) {
        first = first.value_or(blameRank(i, error.what()));
      }
    }
    if (first)
      throw Error(*first);
  }

  World &world;
  const ThreadPool &pool;
  Fabric fabric;
  ModelPlan modelPlan{fabric.schedule, DeviceMemory::alignment};
  /// For each local rank.
  std::deque<GpuExecutor> executors;
  std::optional<Masters> masters;
  std::optional<Gradients> gradients;
  std::optional<GpuGradients> gpuGradients;
  /// These two serve masters that have been moved to the GPU.
  std::optional<GpuMasters> gpuMasters;
  std::optional<MasterEncoder> masterEncoder;
  std::unique_ptr<Reducer> reducer;
  /// Whether the latest run computed any.
  bool hasGradients = false;
  PlanCache<GpuPlan> plans;
  /// Whether the counters are those of a call that has run.
  bool hasCounted = true;
  /// Whether they are those of taking weights from memory.
  bool hasCountedLoad = false;
  /// Whether they began with a hash of the masters, which setting the inputs
  /// then adds to.
  bool hasHashed = false;
  std::string counters;
};

} // namespace

std::unique_ptr<Backend> createCudaBackend(const Artifact &artifact,
                                           const SessionOptions &options,
                                           World &world,
                                           const ThreadPool &pool) {
  return std::make_unique<CudaBackend>(artifact, options, world, pool);
}

} // namespace diecast
