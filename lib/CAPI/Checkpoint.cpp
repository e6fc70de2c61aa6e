// Lets the Python package's exporter read checkpoints as the runtime does.

#include "Checkpoint.h"

#include "Boundary.h"
#include "diecast/Checkpoint/Dequantize.h"

using namespace diecast;
using capi::guard;

struct DiecastCheckpoint {
  Checkpoint files;
  std::vector<SavedTensor> tensors;
  std::vector<TensorView> views;
};

DiecastError *diecastCheckpointOpen(const char *folder, const char *weights,
                                    DiecastCheckpoint **result,
                                    int64_t *count) {
  return guard([&] {
    auto opened = std::make_unique<DiecastCheckpoint>();
    opened->files =
        *weights ? openCheckpoint(weights) : Checkpoint{.folder = folder};
    opened->tensors = listWithScales(opened->files);
    for (const SavedTensor &tensor : opened->tensors)
      opened->views.push_back({tensor.getParts().front().name,
                               tensor.getElementType(), tensor.getShape()});
    *count = std::ssize(opened->views);
    *result = opened.release();
  });
}

void diecastCheckpointDestroy(DiecastCheckpoint *checkpoint) {
  delete checkpoint;
}

DiecastError *diecastCheckpointGetTensor(const DiecastCheckpoint *checkpoint,
                                         int64_t index, DiecastTensor *result) {
  return guard([&] { *result = capi::wrap(checkpoint->views.at(index)); });
}

DiecastError *diecastCheckpointRead(const DiecastCheckpoint *checkpoint,
                                    int64_t index, void *data) {
  return guard([&] {
    const SavedTensor &tensor = checkpoint->tensors.at(index);
    int64_t count = checkpoint->views[index].getNumElements();
    if (tensor.isQuantised())
      tensor.readFloats(0, {static_cast<float *>(data), size_t(count)}, {});
    else
      tensor.readCodes(0, count, data);
  });
}

DiecastError *diecastCheckpointCheckUnused(const DiecastCheckpoint *checkpoint,
                                           const DiecastTensor *model,
                                           int64_t modelCount,
                                           const char *const *unused,
                                           int64_t unusedCount) {
  return guard([&] {
    std::vector<ModelTensor> tensors;
    for (const DiecastTensor &tensor : std::span(model, modelCount))
      tensors.push_back(
          {tensor.name, {tensor.shape, tensor.shape + tensor.numAxes}});
    checkLeftOver(checkpoint->files, tensors,
                  std::vector<std::string>(unused, unused + unusedCount));
  });
}
