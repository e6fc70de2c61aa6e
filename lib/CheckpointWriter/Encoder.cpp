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
    codesLayout = tensor->getEncoding().getCodes();
    Format format = tensor->part.format;
    if (format.element != DType::Bool &&
        tensor->source->holds(tensor->getEncoding()))
      copy();
    else if (format.isExact())
      widen();
    else if (task->onlyMeasures)
      measureShared();
    else
      return encode();
    return {};
  }

  /// The latest task's, in the tensor.
  Stretch getCodes() const {
    return codesLayout.getEntries(
        task->band.firstEntries[codesPlane] + task->first, task->count);
  }

private:
  static std::byte *reserve(std::vector<std::byte> &buffer, int64_t bytes) {
    // Growing in place would hold the old buffer and twice its size at once.
    if (std::ssize(buffer) < bytes) {
      buffer = std::vector<std::byte>();
      buffer.resize(bytes);
    }
    return buffer.data();
  }

  /// Writes the task's part of each plane. It calls `fill` with the plane,
  /// those entries of the tensor's, and room for them. A band's first task has
  /// all of the planes after the codes.
  template <typename Fill> void writePlanes(Fill fill) {
    const Band &band = task->band;
    size_t planes = task->first == 0 ? tensor->planes.size() : 1;
    for (size_t plane = 0; plane < planes; ++plane) {
      PlaneLayout layout = tensor->getEncoding().getPlane(plane);
      Stretch entries =
          plane == codesPlane
              ? getCodes()
              : layout.getEntries(
                    band.firstEntries[plane],
                    band.encoding.getPlane(plane).getNumEntries());
      fill(plane, entries, reserve(output, entries.bytes));
      auto [offset, copies] = tensor->planes[plane];
      for (int64_t copy = 0; copy < copies; ++copy)
        file->write(offset + copy * layout.getByteSize() + entries.offset,
                    output.data(), entries.bytes);
    }
  }

  void copy() {
    writePlanes([&](size_t plane, Stretch entries, std::byte *out) {
      tensor->source->readPlane(tensor->getEncoding(), plane, entries, out);
    });
  }

  void widen() {
    writePlanes([&](size_t, Stretch entries, std::byte *out) {
      tensor->source->readWidened(entries.first, entries.count,
                                  tensor->part.format.element, out);
    });
  }

  /// Reads the task's values from the file once, and keeps them as narrow as it
  /// has them, where it can.
  Losses read() {
    const SavedTensor &source = *tensor->source;
    inputType = source.getElementType().type;
    if (source.isScaled() || inputType == DType::F64)
      inputType = DType::F32;
    std::byte *data = reserve(input, countBytes(inputType, task->count));
    if (inputType == DType::F32)
      return source.readFloats(
          getCodes().first,
          {reinterpret_cast<float *>(data), size_t(task->count)},
          tensor->part.format);
    source.readCodes(getCodes().first, task->count, data);
    return {};
  }

  /// Gives what `read` has kept, by positions in the band.
  RowEncoder::Source getSource() const {
    return {[this](int64_t first, std::span<float> values, Format) {
              loadFloats(inputType,
                         input.data() +
                             countBytes(inputType, first - task->first),
                         values);
              return Losses();
            },
            chunkValues};
  }

  void measureShared() {
    // Those who wait must wake even if this fails.
    struct Arrival {
      ~Arrival() { latch.count_down(); }
      std::latch &latch;
    } arrival{task->shared->measured};
    read();
    task->shared->encoder.measure(0, getSource(), task->first, task->count);
  }

  Losses encode() {
    Losses losses = read();
    std::optional<RowEncoder> own;
    RowEncoder &encoder = task->shared
                              ? task->shared->encoder
                              : own.emplace(std::vector{task->band.encoding});
    if (own) {
      encoder.findScales(getSource());
    } else {
      task->shared->measured.wait();
      std::call_once(task->shared->madeScales, [&] { encoder.makeScales(0); });
    }
    writePlanes([&](size_t plane, Stretch entries, std::byte *out) {
      if (plane == codesPlane)
        return encoder.encode(getSource(), task->first, task->count, out);
      encoder.storePlane(
          plane,
          task->band.encoding.getPlane(plane).getEntries(0, entries.count),
          out);
    });
    return losses += encoder.takeLosses()[0];
  }

  const Task *task = nullptr;
  const ConvertedTensor *tensor = nullptr;
  const SizedFile *file = nullptr;
  PlaneLayout codesLayout;
  DType inputType = DType::F32;
  std::vector<std::byte> input;
  std::vector<std::byte> output;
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
        total += tensor.getEncoding().getCodes().getByteSize();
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
        done += worker.getCodes().bytes;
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
