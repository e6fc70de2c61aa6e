// Streams tensors from a checkpoint into their shards, on many threads.

#include "Encoder.h"

#include "Tasks.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <thread>

namespace diecast {
namespace {

/// Shared among the threads. A task's value takes at most 8 bytes of it.
constexpr int64_t bufferBytes = 256 << 20;
constexpr int64_t mostThreads = 256;
/// In fp32, these stay in a core's first cache.
constexpr int64_t chunkValues = 1 << 12;

/// One thread's buffers, and what it does with a task.
class Worker {
public:
  Losses run(const Task &next, const ConvertedTensor &converted,
             const SizedFile &destination) {
    task = &next;
    tensor = &converted;
    file = &destination;
    DType element = tensor->part.format.element;
    if (element != DType::Bool && tensor->source->holds(tensor->getEncoding()))
      copy();
    else if (!isPlainFloat(element) && !isFp8(element))
      widen();
    else if (task->onlyMeasures)
      measureShared();
    else
      return encode();
    return {};
  }

private:
  int64_t getFirst() const { return task->band.first + task->first; }
  int64_t getWidth() const { return getByteWidth(tensor->part.format.element); }

  static std::byte *reserve(std::vector<std::byte> &buffer, int64_t bytes) {
    // Growing in place would hold the old buffer and twice its size at once.
    if (std::ssize(buffer) < bytes) {
      buffer = std::vector<std::byte>();
      buffer.resize(bytes);
    }
    return buffer.data();
  }

  std::byte *reserveCodes() { return reserve(codes, task->count * getWidth()); }

  void writeCodes() const {
    file->write(tensor->dataOffset + getFirst() * getWidth(), codes.data(),
                task->count * getWidth());
  }

  /// A band's first task writes its scales, which `fill` stores.
  template <typename Fill> void writeScales(Fill fill) const {
    int64_t count = task->band.encoding.getNumScales();
    if (task->first > 0 || count == 0)
      return;
    std::vector<float> stored(count);
    fill(count, stored.data());
    int64_t width = tensor->part.format.getScaleBytes();
    int64_t total = tensor->getEncoding().getNumScales();
    for (int64_t copy = 0; copy < tensor->scaleCopies; ++copy)
      file->write(tensor->scaleOffset +
                      (copy * total + task->band.firstScale) * width,
                  stored.data(), count * width);
  }

  void copy() {
    tensor->source->readCodes(getFirst(), task->count, reserveCodes());
    writeCodes();
    writeScales([&](int64_t count, void *stored) {
      tensor->source->readScales(tensor->getEncoding(), task->band.firstScale,
                                 count, stored);
    });
  }

  void widen() {
    tensor->source->readWidened(getFirst(), task->count,
                                tensor->part.format.element, reserveCodes());
    writeCodes();
  }

  /// Values stay as narrow as the file has them, where they can.
  Losses read() {
    const SavedTensor &source = *tensor->source;
    inputType = source.getElementType().type;
    if (source.isScaled() || inputType == DType::F64)
      inputType = DType::F32;
    std::byte *data = reserve(input, task->count * getByteWidth(inputType));
    if (inputType == DType::F32)
      return source.readFloats(
          getFirst(), {reinterpret_cast<float *>(data), size_t(task->count)},
          tensor->part.format);
    source.readCodes(getFirst(), task->count, data);
    return {};
  }

  /// Calls `function` with a position in the task, and the values from there.
  template <typename Function> void forEachChunk(Function function) const {
    alignas(64) float values[chunkValues];
    for (int64_t at = 0; at < task->count; at += chunkValues) {
      std::span chunk(values, std::min(task->count - at, chunkValues));
      loadFloats(inputType, input.data() + at * getByteWidth(inputType), chunk);
      function(at, chunk);
    }
  }

  std::vector<float> measure() const {
    std::vector<float> amax(task->band.encoding.getNumScales());
    if (!amax.empty())
      forEachChunk([&](int64_t at, std::span<const float> values) {
        updateAmax(task->band.encoding, task->first + at, values, amax.data());
      });
    return amax;
  }

  void measureShared() {
    SharedScales &shared = *task->shared;
    // Those who wait must wake even if this fails.
    struct Arrival {
      ~Arrival() { latch.count_down(); }
      std::latch &latch;
    } arrival{shared.measured};
    read();
    std::vector<float> amax = measure();
    std::lock_guard guard(shared.mutex);
    for (size_t i = 0; i < amax.size(); ++i)
      shared.values[i] = std::max(shared.values[i], amax[i]);
  }

  Losses encode() {
    Losses losses = read();
    Format format = tensor->part.format;
    std::vector<float> own;
    std::vector<float> &scales = task->shared ? task->shared->values : own;
    auto computeScales = [&] {
      for (float &scale : scales)
        scale = computeScale(format, scale);
    };
    if (task->shared) {
      task->shared->measured.wait();
      std::call_once(task->shared->computed, computeScales);
    } else {
      own = measure();
      computeScales();
    }
    std::byte *out = reserveCodes();
    forEachChunk([&](int64_t at, std::span<const float> values) {
      losses += diecast::encode(task->band.encoding, task->first + at, values,
                                scales.data(), out + at * getWidth());
    });
    writeCodes();
    writeScales(
        [&](int64_t, void *stored) { storeScales(format, scales, stored); });
    return losses;
  }

  const Task *task = nullptr;
  const ConvertedTensor *tensor = nullptr;
  const SizedFile *file = nullptr;
  DType inputType = DType::F32;
  std::vector<std::byte> input;
  std::vector<std::byte> codes;
};

/// What the threads share.
class Workers {
public:
  Workers(std::span<const Shard> shards, std::span<const SizedFile> files,
          int64_t mostValues, const ProgressFunction &onProgress)
      : shards(shards), files(files), onProgress(onProgress) {
    for (const Shard &shard : shards) {
      queues.emplace_back(shard.tensors, mostValues);
      losses.emplace_back(shard.tensors.size());
      for (const ConvertedTensor &tensor : shard.tensors)
        total += tensor.target->getDataBytes();
      for (const CopiedTensor &tensor : shard.copies)
        total += tensor.source.bytes;
    }
  }

  /// Runs before the threads start.
  void copy() {
    for (size_t i = 0; i < shards.size(); ++i)
      for (const auto &[name, source, offset] : shards[i].copies)
        files[i].copy(offset, *source.file, source.offset, source.bytes,
                      [&](int64_t bytes) { onProgress(done += bytes, total); });
  }

  void work(size_t firstShard) {
    try {
      Worker worker;
      for (size_t i = 0; i < shards.size() && !hasFailed; ++i)
        workOn((firstShard + i) % shards.size(), worker);
    } catch (...) {
      std::lock_guard guard(mutex);
      if (!hasFailed.exchange(true))
        fault = std::current_exception();
    }
  }

  std::vector<std::vector<Losses>> finish() {
    if (fault)
      std::rethrow_exception(fault);
    return std::move(losses);
  }

private:
  void workOn(size_t shard, Worker &worker) {
    // A task that is taken is run, since others may wait for it.
    for (std::optional<Task> task;
         !hasFailed && (task = queues[shard].pop());) {
      const ConvertedTensor &tensor = shards[shard].tensors[task->tensor];
      Losses lost = worker.run(*task, tensor, files[shard]);
      std::lock_guard guard(mutex);
      losses[shard][task->tensor] += lost;
      if (!task->onlyMeasures)
        done += task->count * getByteWidth(tensor.part.format.element);
      onProgress(done, total);
    }
  }

  std::span<const Shard> shards;
  std::span<const SizedFile> files;
  const ProgressFunction &onProgress;
  std::deque<TaskQueue> queues;
  std::atomic<bool> hasFailed = false;
  /// Guards what follows.
  std::mutex mutex;
  std::vector<std::vector<Losses>> losses;
  int64_t done = 0;
  int64_t total = 0;
  std::exception_ptr fault;
};

} // namespace

std::vector<std::vector<Losses>>
encodeShards(std::span<const Shard> shards, std::span<const SizedFile> files,
             int64_t threads, const ProgressFunction &onProgress) {
  threads = std::clamp<int64_t>(threads, 1, mostThreads);
  Workers workers(shards, files,
                  std::min<int64_t>(bufferBytes / threads / 8, 1 << 22),
                  onProgress);
  workers.copy();
  {
    // Writes to one file take turns, so threads start in different shards.
    std::vector<std::jthread> others;
    for (int64_t i = 1; i < threads; ++i)
      others.emplace_back(&Workers::work, &workers,
                          i * shards.size() / threads);
    workers.work(0);
  }
  return workers.finish();
}

} // namespace diecast
