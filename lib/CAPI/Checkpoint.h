// Lets the Python package's exporter read checkpoints as the runtime does.

#ifndef DIECAST_LIB_CAPI_CHECKPOINT_H
#define DIECAST_LIB_CAPI_CHECKPOINT_H

#include "diecast-c/Types.h"

extern "C" {

struct DiecastCheckpoint;

/// `weights` is a safetensors file or an index, or empty if `folder` has its
/// weights in another format. `count` is 0 unless some tensor is in fp8, and
/// then that of all but the scales.
DiecastError *diecastCheckpointOpen(const char *folder, const char *weights,
                                    DiecastCheckpoint **result, int64_t *count);
void diecastCheckpointDestroy(DiecastCheckpoint *checkpoint);

/// Describes a tensor as it is saved, with null for `data`.
DiecastError *diecastCheckpointGetTensor(const DiecastCheckpoint *checkpoint,
                                         int64_t index, DiecastTensor *result);

/// Copies a tensor. One in fp8 comes as fp32, with its scales applied.
DiecastError *diecastCheckpointRead(const DiecastCheckpoint *checkpoint,
                                    int64_t index, void *data);

/// Fails if a model with these tensors, whose data and dtypes are not read,
/// cannot do without the saved tensors named `unused`.
DiecastError *diecastCheckpointCheckUnused(const DiecastCheckpoint *checkpoint,
                                           const DiecastTensor *model,
                                           int64_t modelCount,
                                           const char *const *unused,
                                           int64_t unusedCount);
}

#endif // DIECAST_LIB_CAPI_CHECKPOINT_H
