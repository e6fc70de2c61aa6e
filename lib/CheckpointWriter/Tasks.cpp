// Cuts a shard's tensors into stretches that threads encode apart.

#include "Tasks.h"

#include "diecast/Support/Arithmetic.h"

namespace diecast {

/// Large enough that a task's set-up costs nothing, and small enough that its
/// values stay in a cache between measuring and encoding.
constexpr int64_t usualValues = 1 << 18;

/// The band that starts at `first`, with about `wanted` values if groups allow.
static Encoding cutBand(const Encoding &whole, int64_t first, int64_t wanted) {
  if (whole.group.empty() && !whole.shape.empty())
    return {
        {std::min(whole.getNumElements() - first, wanted)}, whole.format, {}};
  Encoding band = whole;
  for (size_t axis = 0; axis < band.shape.size(); ++axis) {
    int64_t extent = whole.shape[axis], group = whole.group[axis];
    band.shape[axis] = 1;
    int64_t stride = band.getNumElements();
    // Such as one expert of a stack, which is cut further.
    if (group == 1 && stride > wanted)
      continue;
    int64_t groups = std::max<int64_t>(wanted / stride / group, 1);
    band.shape[axis] =
        std::min(groups * group, extent - first / stride % extent);
    break;
  }
  return band;
}

bool TaskQueue::startBand() {
  Band &band = task.band;
  if (task.count > 0)
    for (size_t plane = 0; plane < band.firstEntries.size(); ++plane)
      band.firstEntries[plane] += band.encoding.getPlane(plane).getNumEntries();
  for (; task.tensor < tensors.size(); ++task.tensor, band = {}) {
    const Encoding &whole = tensors[task.tensor].getEncoding();
    band.firstEntries.resize(whole.format.getNumPlanes());
    if (band.firstEntries[codesPlane] < whole.getNumElements())
      break;
  }
  task.first = task.count = 0;
  task.shared = nullptr;
  task.onlyMeasures = false;
  if (task.tensor == tensors.size())
    return false;

  const ConvertedTensor &tensor = tensors[task.tensor];
  band.encoding = cutBand(tensor.getEncoding(), band.firstEntries[codesPlane],
                          std::min(usualValues, mostValues));
  if (int64_t count = band.encoding.getNumElements();
      count > mostValues && !tensor.source->holds(tensor.getEncoding())) {
    task.shared = std::make_shared<SharedEncoder>(band.encoding,
                                                  divideUp(count, mostValues));
    task.onlyMeasures = true;
  }
  return true;
}

std::optional<Task> TaskQueue::pop() {
  std::lock_guard guard(mutex);
  task.first += task.count;
  if (task.count == 0 || task.first == task.band.encoding.getNumElements()) {
    if (task.onlyMeasures) {
      task.first = 0;
      task.onlyMeasures = false;
    } else if (!startBand()) {
      return std::nullopt;
    }
  }
  task.count =
      std::min(task.band.encoding.getNumElements() - task.first, mostValues);
  return task;
}

} // namespace diecast
