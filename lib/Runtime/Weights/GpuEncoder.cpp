// Encodes tensors that are on one GPU, with the kernels of Kernels.cpp.

#include "Weights/GpuEncoder.h"

#include "diecast/Support/Arithmetic.h"

namespace diecast::cuda {

using namespace encoder;
using namespace schedule;

static_assert(sizeof(Counts) == sizeof(Losses));

static Source describeSource(const SavedPart &part, Format storage) {
  Source source{.codes = part.codes.memory->data,
                .element = part.codes.getElementType().type,
                .narrowing = Narrowing::get(storage)};
  if (part.scales) {
    // Scales in memory are plain floats, or exponents as bytes.
    DType type = part.scales->getElementType().type;
    source.scales = part.scales->memory->data;
    source.scaleElement = type == DType::I8 ? DType::E8M0 : type;
    source.grid = describeGrid(part.codes.shape, part.group);
  }
  return source;
}

/// Calls `function` with each part that the elements of `rows` lie in, their
/// start and count in it, and how many came before.
template <typename Function>
static void forEachPart(const SavedTensor &tensor, WeightLayout::Rows rows,
                        Function function) {
  int64_t size = *countElements(tensor.getParts().front().codes.shape);
  for (int64_t done = 0; done < rows.count;) {
    int64_t start = (rows.first + done) % size;
    int64_t count = std::min(rows.count - done, size - start);
    function(tensor.getParts()[(rows.first + done) / size], start, count, done);
    done += count;
  }
}

std::optional<int> GpuEncoder::findDevice(const SavedTensor &tensor) {
  auto locate = [](const FileTensor &each) {
    return each.memory ? each.memory->device : std::nullopt;
  };
  std::optional<int> device = locate(tensor.getParts().front().codes);
  for (const SavedPart &part : tensor.getParts())
    if (locate(part.codes) != device ||
        (part.scales && locate(*part.scales) != device))
      return std::nullopt;
  return tensor.getShape().size() <= maxAxes ? device : std::nullopt;
}

GpuEncoder::GpuEncoder(const Fabric &fabric, std::span<const int64_t> ranks,
                       const Device &device, const FoundWeights &found,
                       std::span<const ParameterId> ids)
    : fabric(fabric), ranks(ranks), device(device), driver(device.driver),
      grids{{device, "scales of a stored weight"},
            {device, "scales of a gathered weight"}},
      exponents(device, "exponents of a weight"),
      outgoing(device, "another GPU's rows"), counts(device, "losses"),
      stream(device.createStream()), kernels(device) {
  for (ParameterId id : ids) {
    const Parameter &parameter = fabric.schedule.parameters[id];
    Job job{id, *found.tensors[id],
            listStages(parameter, found.isGathered[id])};
    job.isStored = job.tensor.holds(*job.stages.front());
    // A kernel can only trap on a format that it lacks, and this says which.
    for (const Encoding *stage : job.stages)
      if (stage->format.isScaled())
        ScaleRule::get(stage->format);
    jobs.push_back(std::move(job));
  }
  reserve();
}

/// After a fault, kernels may still read the caller's tensors.
GpuEncoder::~GpuEncoder() {
  device.getDeleter(driver.cuStreamSynchronize)(stream.get());
}

/// All of it at once, so that a lack of memory is found before any write.
void GpuEncoder::reserve() {
  int64_t scales[maxStages] = {}, rows = 0;
  bool needsBytes = false;
  for (const Job &job : jobs) {
    for (size_t i = 0; i < job.stages.size(); ++i) {
      scales[i] = std::max(scales[i], job.stages[i]->getNumScales());
      needsBytes |= hasExponents(*job.stages[i]);
    }
    if (std::ranges::any_of(ranks, [&](int64_t rank) { return !isHere(rank); }))
      rows =
          std::max(rows, fabric.layout.getStretch(job.id, codesPlane, 0).bytes);
  }
  for (size_t i = 0; i < maxStages; ++i)
    grids[i].reserve(scales[i] * sizeof(float));
  exponents.reserve(needsBytes ? std::ranges::max(scales) : 0);
  outgoing.reserve(rows);
  counts.reserve(jobs.size() * sizeof(StageLosses));
}

void GpuEncoder::pass(const Job &job, Task task, size_t stage,
                      WeightLayout::Rows rows, CUdeviceptr codes,
                      CUdeviceptr losses) const {
  Pass pass{.task = task,
            .goesThroughStorage = stage > 0 && !job.isStored,
            .storage = describeStage(*job.stages[0], grids[0].get()),
            .last = describeStage(*job.stages[stage], grids[stage].get())};
  if (losses) {
    pass.storageLosses = std::bit_cast<Counts *>(losses);
    pass.lastLosses = pass.storageLosses + stage;
  }
  PlaneLayout plane = job.stages[stage]->getCodes();
  forEachPart(
      job.tensor, rows,
      [&](const SavedPart &part, int64_t start, int64_t count, int64_t done) {
        pass.source = describeSource(part, job.stages.front()->format);
        pass.source.first = start;
        pass.first = rows.first + done;
        pass.count = count;
        pass.codes =
            std::bit_cast<void *>(codes ? codes + plane.getOffset(done) : 0);
        kernels.queue(pass, stream.get());
      });
}

/// Every process has the whole tensor, so none needs another's maxima.
void GpuEncoder::findScales(const Job &job) const {
  for (size_t stage = 0; stage < job.stages.size(); ++stage) {
    const Encoding &encoding = *job.stages[stage];
    bool isGiven = stage == 0 && job.isStored;
    if (!encoding.format.isScaled() || (isGiven && !job.isCopy()))
      continue;
    kernels.clear(grids[stage].get(), encoding.getNumScales(), stream.get());
    pass(job, isGiven ? Task::TakeScales : Task::Measure, stage,
         {0, encoding.getNumElements()});
    Scales scales{.grid = std::bit_cast<float *>(grids[stage].get()),
                  .bytes = hasExponents(encoding)
                               ? std::bit_cast<uint8_t *>(exponents.get())
                               : nullptr,
                  .count = encoding.getNumScales(),
                  .rule = ScaleRule::get(encoding.format),
                  .areMaxima = !isGiven};
    kernels.queue(scales, stream.get());
  }
}

void GpuEncoder::check(EncodedElsewhere &losses) const {
  Device::Scope scope(device);
  std::vector<StageLosses> found(jobs.size());
  int64_t bytes = std::span(found).size_bytes();
  kernels.clear(counts.get(), bytes / sizeof(uint32_t), stream.get());
  for (size_t i = 0; i < jobs.size(); ++i) {
    const Job &job = jobs[i];
    if (job.isCopy())
      continue;
    findScales(job);
    bool isSharded = fabric.layout.getPlacement(job.id).group.has_value();
    for (int64_t rank : isSharded ? ranks : ranks.first(1))
      pass(job, Task::Encode, job.stages.size() - 1,
           fabric.layout.getRows(job.id, rank), /*codes=*/0,
           counts.get() + i * sizeof(StageLosses));
  }
  driver.check(
      driver.cuMemcpyDtoHAsync(found.data(), counts.get(), bytes, stream.get()),
      "copy from the GPU");
  finish();
  for (size_t i = 0; i < jobs.size(); ++i)
    losses[jobs[i].id] = found[i];
}

void GpuEncoder::send(int64_t rank, CUdeviceptr to, CUdeviceptr from,
                      int64_t bytes) const {
  if (bytes > 0)
    driver.check(driver.cuMemcpyPeerAsync(
                     to, fabric.getRank(rank).device->getContext(), from,
                     device.getContext(), bytes, stream.get()),
                 "copy a weight");
}

void GpuEncoder::writeCodes(const Job &job, size_t stage, int64_t rank,
                            CUdeviceptr codes) const {
  WeightLayout::Rows rows = fabric.layout.getRows(job.id, rank);
  if (job.isCopy()) {
    PlaneLayout plane = job.stages[stage]->getCodes();
    forEachPart(
        job.tensor, rows,
        [&](const SavedPart &part, int64_t start, int64_t count, int64_t done) {
          auto from = std::bit_cast<CUdeviceptr>(part.codes.memory->data);
          Stretch entries = plane.getEntries(start, count);
          send(rank, codes + plane.getOffset(done), from + entries.offset,
               entries.bytes);
        });
  } else if (isHere(rank)) {
    pass(job, Task::Encode, stage, rows, codes);
  } else {
    // A copy reaches a GPU to which kernels have no peer access.
    pass(job, Task::Encode, stage, rows, outgoing.get());
    send(rank, codes, outgoing.get(),
         fabric.layout.getStretch(job.id, codesPlane, rank).bytes);
  }
}

void GpuEncoder::writeShard(const Job &job, int64_t rank) const {
  const WeightLayout &layout = fabric.layout;
  const ShardLayout::Slot &slot = layout.getPlacement(job.id).slot;
  size_t last = job.stages.size() - 1;
  CUdeviceptr buffer = fabric.getBuffer(job.id, rank);
  writeCodes(job, last, rank, buffer + slot.offsets[codesPlane]);
  if (!job.stages[last]->format.isScaled())
    return;
  Stretch scales = layout.getStretch(job.id, scalePlane, rank);
  send(rank, buffer + slot.offsets[scalePlane],
       (hasExponents(*job.stages[last]) ? exponents : grids[last]).get() +
           scales.offset,
       scales.bytes);
}

void GpuEncoder::write() const {
  Device::Scope scope(device);
  for (const Job &job : jobs) {
    // Keeping every tensor's scales from `check` would take an eighth of an
    // mxfp8 model's size.
    findScales(job);
    for (int64_t rank : ranks)
      writeShard(job, rank);
  }
}

void GpuEncoder::writeMasters(const Masters &masters) const {
  Device::Scope scope(device);
  for (const Job &job : jobs)
    if (std::byte *master = masters.get(job.id, ranks.front()))
      writeCodes(job, 0, ranks.front(), std::bit_cast<CUdeviceptr>(master));
}

void GpuEncoder::finish() const {
  Device::Scope scope(device);
  driver.check(driver.cuStreamSynchronize(stream.get()), "encode weights");
}

} // namespace diecast::cuda
