// Encodes the gathered forms from masters that are on the rank's GPU.

#include "Weights/MasterEncoder.h"

#include "diecast/Support/Text.h"

#include <ranges>
#include <utility>

namespace diecast::cuda {

using namespace encoder;
using namespace schedule;

constexpr const char *action = "encode the masters";

MasterEncoder::MasterEncoder(const Fabric &fabric, int64_t rank,
                             const Masters &masters)
    : fabric(fabric), rank(rank), device(*fabric.getRank(rank).device),
      driver(device.driver), masters(masters),
      grids(device, "scales of the masters"), counts(device, "losses"),
      fetched(device, "an update's report", DeviceMemory::Place::Pinned),
      kernels(device) {
  int64_t most = 0;
  for (ParameterId id : masters.getForms()) {
    const Parameter &parameter = fabric.schedule.parameters[id];
    Form &form = forms.emplace_back(Form{id});
    if (!parameter.gather.format.isScaled())
      continue;
    // A kernel can only trap on a format that it lacks, and this says which.
    ScaleRule::get(parameter.gather.format);
    if (std::ssize(parameter.gather.shape) > maxAxes)
      throw Error(concat("'", parameter.names.front(), "' has more than ",
                         maxAxes, " axes, so a GPU cannot find its scales; ",
                         "gather it in a format that has none"));
    const auto &[group, slot] = fabric.layout.getPlacement(id);
    form.scales = fabric.layout.getStretch(id, scalePlane, rank);
    form.spansRanks =
        group && fabric.getSize() > 1 && slot.planes[scalePlane].spansRows;
    if (form.spansRanks)
      form.offset = std::exchange(numShared, numShared + form.scales.count);
    else
      most = std::max(most, form.scales.count);
  }
  for (Form &form : forms)
    if (!form.spansRanks)
      form.offset = numShared;
  grids.reserve((numShared + most) * sizeof(float));
  counts.reserve(forms.size() * sizeof(Losses));
  fetched.reserve(
      std::max<int64_t>(counts.getSize(), numShared * sizeof(float)));
}

CUdeviceptr MasterEncoder::getGrid(const Form &form) const {
  return grids.get() + form.offset * sizeof(float);
}

CUdeviceptr MasterEncoder::getPlane(const Form &form, size_t plane) const {
  return fabric.getBuffer(form.id, rank) +
         fabric.layout.getPlacement(form.id).slot.offsets[plane];
}

Pass MasterEncoder::describePass(const Form &form, Task task) const {
  const Parameter &parameter = fabric.schedule.parameters[form.id];
  auto [first, count] = fabric.layout.getRows(form.id, rank);
  // Kernels number the whole parameter's scales, and touch only the rank's.
  CUdeviceptr scales = getGrid(form) - form.scales.first * sizeof(float);
  return {
      .task = task,
      .first = first,
      .count = count,
      .source = {.codes = masters.get(parameter.copyOf.value_or(form.id), rank),
                 .element = parameter.storage.format.element},
      .last = describeStage(parameter.gather, scales)};
}

void MasterEncoder::measure(const Form &form, CUstream stream) const {
  kernels.clear(getGrid(form), form.scales.count, stream);
  kernels.queue(describePass(form, Task::Measure), stream);
}

void MasterEncoder::writeScales(const Form &form, CUstream stream) const {
  const Encoding &encoding = fabric.schedule.parameters[form.id].gather;
  CUdeviceptr plane = getPlane(form, scalePlane);
  bool areBytes = hasExponents(encoding);
  if (!form.spansRanks)
    measure(form, stream);
  kernels.queue(Scales{.grid = std::bit_cast<float *>(getGrid(form)),
                       .bytes = std::bit_cast<uint8_t *>(areBytes ? plane : 0),
                       .count = form.scales.count,
                       .rule = ScaleRule::get(encoding.format)},
                stream);
  if (!areBytes)
    driver.check(driver.cuMemcpyDtoDAsync(plane, getGrid(form),
                                          form.scales.bytes, stream),
                 action);
}

void MasterEncoder::write(const Form &form, CUdeviceptr losses,
                          CUstream stream) const {
  const Parameter &parameter = fabric.schedule.parameters[form.id];
  if (form.scales.count > 0)
    writeScales(form, stream);
  Pass pass = describePass(form, Task::Encode);
  CUdeviceptr codes = getPlane(form, codesPlane);
  if (parameter.gather != parameter.storage) {
    pass.codes = std::bit_cast<void *>(codes);
    pass.lastLosses = std::bit_cast<Counts *>(losses);
    kernels.queue(pass, stream);
  } else if (pass.count > 0) {
    driver.check(driver.cuMemcpyDtoDAsync(
                     codes, std::bit_cast<CUdeviceptr>(pass.source.codes),
                     countBytes(pass.source.element, pass.count), stream),
                 action);
  }
}

void MasterEncoder::fetch(const DeviceMemory &from, int64_t bytes,
                          CUstream stream) const {
  driver.check(
      driver.cuMemcpyDtoHAsync(fetched.getPointer(), from.get(), bytes, stream),
      action);
  driver.check(driver.cuStreamSynchronize(stream), action);
}

UpdateReport MasterEncoder::encode(CUstream stream, World &world) const {
  Device::Scope scope(device);
  std::span maxima(reinterpret_cast<float *>(fetched.getPointer()), numShared);
  if (!maxima.empty()) {
    world.together([&] {
      for (const Form &form : forms | std::views::filter(&Form::spansRanks))
        measure(form, stream);
      fetch(grids, maxima.size_bytes(), stream);
    });
    world.reduceMax(maxima);
  }
  UpdateReport report;
  report.allReduces = std::ranges::any_of(forms, &Form::spansRanks);
  world.together([&] {
    if (!maxima.empty())
      driver.check(driver.cuMemcpyHtoDAsync(grids.get(), maxima.data(),
                                            maxima.size_bytes(), stream),
                   action);
    kernels.clear(counts.get(), counts.getSize() / sizeof(uint32_t), stream);
    for (size_t i = 0; i < forms.size(); ++i)
      write(forms[i], counts.get() + i * sizeof(Losses), stream);
    fetch(counts, counts.getSize(), stream);
    const auto *losses = reinterpret_cast<const Losses *>(fetched.getPointer());
    for (size_t i = 0; i < forms.size(); ++i)
      report.add(fabric.schedule.parameters[forms[i].id], losses[i]);
  });
  return report;
}

} // namespace diecast::cuda
