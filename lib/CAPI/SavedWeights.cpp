// Lets `diecast.apply` read a model's tensors from a checkpoint, one at a time.

#include "SavedWeights.h"

#include "Boundary.h"
#include "diecast/Checkpoint/SavedWeights.h"
#include "diecast/Support/Error.h"

using namespace diecast;
using capi::guard;

struct DiecastSavedWeights {
  const SavedTensor &get(int64_t index) const {
    const std::optional<SavedTensor> &tensor = saved.tensors.at(index);
    if (!tensor)
      throw Error("the checkpoint lacks '" + requests[index].names[0] + "'");
    return *tensor;
  }

  std::vector<WeightRequest> requests;
  SavedWeights saved;
  std::string format;
};

static WeightRequest unwrap(const DiecastWeightRequest &request) {
  // Unwrapping wants an aligned address, which nothing reads.
  DiecastTensor tensor = request.tensor;
  double unread = 0;
  tensor.data = &unread;
  TensorView view = capi::unwrap(tensor);
  std::vector<std::string> names{view.name};
  names.insert(names.end(), request.aliases,
               request.aliases + request.numAliases);
  return {names, view.shape, view.element.type, request.isOptional};
}

static std::vector<int64_t> getChannels(const DiecastSavedEncoding &encoding) {
  return {encoding.channels, encoding.channels + encoding.numChannels};
}

DiecastError *diecastSavedWeightsOpen(
    const char *path, const DiecastTensor *tensors, int64_t numTensors,
    const DiecastWeightRequest *requests, int64_t numRequests, bool *isFound,
    bool *isQuantised, DiecastSavedWeights **result) {
  return guard([&] {
    auto opened = std::make_unique<DiecastSavedWeights>();
    for (const auto &request : std::span(requests, numRequests))
      opened->requests.push_back(unwrap(request));
    RestOfModel rest{std::vector<std::string>()};
    opened->saved =
        path ? findSavedWeights(path, opened->requests, {}, &rest)
             : findSavedWeights(
                   viewAsCheckpoint(capi::unwrap(tensors, numTensors)),
                   opened->requests, {}, &rest);
    for (const std::optional<SavedTensor> &tensor : opened->saved.tensors) {
      *isFound++ = tensor.has_value();
      *isQuantised++ = tensor && tensor->isQuantised();
    }
    *result = opened.release();
  });
}

void diecastSavedWeightsDestroy(DiecastSavedWeights *weights) {
  delete weights;
}

DiecastError *diecastSavedWeightsFindFormat(DiecastSavedWeights *weights,
                                            int64_t index,
                                            DiecastSavedEncoding *encoding) {
  return guard([&] {
    std::optional<Format> format =
        weights->get(index).findFormat(getChannels(*encoding));
    weights->format = format ? format->getName() : "";
    encoding->format = weights->format.c_str();
  });
}

DiecastError *
diecastSavedWeightsCopyPlanes(const DiecastSavedWeights *weights, int64_t index,
                              const DiecastSavedEncoding *encoding,
                              void *const *planes, bool *isCopied) {
  return guard([&] {
    const SavedTensor &tensor = weights->get(index);
    std::optional<Format> format = Format::parse(encoding->format);
    if (!format)
      throw Error(std::string("unknown format ") + encoding->format);
    Encoding wanted =
        Encoding::get(tensor.getShape(), *format, getChannels(*encoding));
    *isCopied = tensor.holds(wanted);
    std::vector<PlaneLayout> layouts = wanted.getPlanes();
    for (size_t plane = 0; *isCopied && plane < layouts.size(); ++plane)
      if (int64_t count = layouts[plane].getNumEntries())
        tensor.readPlane(wanted, plane, {0, count}, planes[plane]);
  });
}

DiecastError *diecastSavedWeightsRead(const DiecastSavedWeights *weights,
                                      int64_t index, void *data) {
  return guard([&] {
    const SavedTensor &tensor = weights->get(index);
    DType type = weights->requests[index].type;
    int64_t count =
        Encoding::get(tensor.getShape(), Format{}, {}).getNumElements();
    if (!isPlainFloat(type))
      return tensor.readWidened(0, count, type, data);
    if (tensor.readFloats(0, {static_cast<float *>(data), size_t(count)}, {})
            .clipped)
      throw Error(tensor.describe() + " has values beyond the range of fp32");
  });
}
