// Lets `diecast.apply` read a model's tensors from a checkpoint, one at a time.

#ifndef DIECAST_LIB_CAPI_SAVEDWEIGHTS_H
#define DIECAST_LIB_CAPI_SAVEDWEIGHTS_H

#include "diecast-c/Types.h"

extern "C" {

struct DiecastSavedWeights;

struct DiecastWeightRequest {
  /// Its name, dtype and shape in the model. `data` is not read.
  DiecastTensor tensor;
  const char *const *aliases;
  int64_t numAliases;
  bool isOptional;
};

/// A format on a tensor's axes.
struct DiecastSavedEncoding {
  const char *format;
  const int64_t *channels;
  int64_t numChannels;
};

/// Finds each request in the checkpoint at `path` or, if that is null, among
/// `tensors`, whose data must outlive the result. For each request, `isFound`
/// and `isQuantised` get an entry.
DiecastError *diecastSavedWeightsOpen(
    const char *path, const DiecastTensor *tensors, int64_t numTensors,
    const DiecastWeightRequest *requests, int64_t numRequests, bool *isFound,
    bool *isQuantised, DiecastSavedWeights **result);
void diecastSavedWeightsDestroy(DiecastSavedWeights *weights);

/// Sets the `format` that holds a quantised tensor with those channels, or an
/// empty one. The text lasts until the next such call.
DiecastError *diecastSavedWeightsFindFormat(DiecastSavedWeights *weights,
                                            int64_t index,
                                            DiecastSavedEncoding *encoding);

/// Copies a tensor's planes byte for byte, if it is saved in `encoding`.
DiecastError *
diecastSavedWeightsCopyPlanes(const DiecastSavedWeights *weights, int64_t index,
                              const DiecastSavedEncoding *encoding,
                              void *const *planes, bool *isCopied);

/// Writes a tensor's values. If the request is for fp32, bf16 or fp16, they are
/// fp32 with their scales applied, and otherwise in the request's dtype.
DiecastError *diecastSavedWeightsRead(const DiecastSavedWeights *weights,
                                      int64_t index, void *data);
}

#endif // DIECAST_LIB_CAPI_SAVEDWEIGHTS_H
