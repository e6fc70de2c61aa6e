// Sends versions of a model's weights from a trainer's ranks to receivers.

#ifndef DIECAST_C_TRANSFER_H
#define DIECAST_C_TRANSFER_H

#include "diecast-c/Types.h"

#ifdef __cplusplus
extern "C" {
#endif

/// The result of `diecast manifest`. Once read, it can be destroyed while the
/// senders and receivers that were made from it live.
typedef struct DiecastManifest DiecastManifest;
typedef struct DiecastSender DiecastSender;
/// One thread may receive while others fill or read.
typedef struct DiecastReceiver DiecastReceiver;

/// Messages call the text `name`.
DiecastError *diecastManifestCreate(const char *text, int64_t bytes,
                                    const char *name, DiecastManifest **result);
void diecastManifestDestroy(DiecastManifest *manifest);

/// Describes a tensor as it is sent, with null for `data`. Its scales are F32,
/// or U8 in MXFP8; those of an unscaled format have a null name. Both last as
/// long as the manifest.
DiecastError *diecastManifestGetTensor(const DiecastManifest *manifest,
                                       const char *name, DiecastTensor *data,
                                       DiecastTensor *scales);

typedef struct DiecastTransferOptions {
  /// "files", "mpi" or "nccl".
  const char *transport;
  /// Holds the files, or is where NCCL's processes find each other.
  const char *folder;
  int64_t senders;
  int64_t receivers;
  /// Among the senders, or among the receivers.
  int64_t rank;
  /// The most seconds that one wait for another process takes.
  double timeout;
  /// For casting; at least 1.
  int64_t threads;
  /// NCCL's GPU, unless the simulator stands in.
  int32_t device;
  bool simulate;
  /// Null. The Python package passes NIXL here.
  const struct DiecastLinks *links;
} DiecastTransferOptions;

/// Except with files, each waits until all processes have called one of them.
DiecastError *diecastSenderCreate(const DiecastManifest *manifest,
                                  const DiecastTransferOptions *options,
                                  DiecastSender **result);
DiecastError *diecastReceiverCreate(const DiecastManifest *manifest,
                                    const DiecastTransferOptions *options,
                                    DiecastReceiver **result);
void diecastSenderDestroy(DiecastSender *sender);
void diecastReceiverDestroy(DiecastReceiver *receiver);

/// Every sender calls it with the same version. A tensor is whole, or has the
/// rows from its entry of `firstRows`. Where that is -1, or the list is null,
/// its rows follow those of the senders before. Except with files, it also
/// fails if a receiver refuses the version.
DiecastError *diecastSenderSend(DiecastSender *sender, int64_t version,
                                const DiecastTensor *tensors,
                                const int64_t *firstRows, int64_t count);

/// What the casts of the last version lost, with a warning on each line. Valid
/// until the next is sent.
const char *diecastSenderGetWarnings(const DiecastSender *sender);

/// Whether a transfer is there within `seconds`.
DiecastError *diecastReceiverPoll(DiecastReceiver *receiver, double seconds,
                                  bool *result);

/// Waits at most `seconds` for a transfer to begin, and switches to its version
/// once all of it is checked. After an error the previous version stays.
DiecastError *diecastReceiverReceive(DiecastReceiver *receiver, double seconds,
                                     int64_t *version);

/// -1 before the first.
int64_t diecastReceiverGetVersion(const DiecastReceiver *receiver);

/// Decodes the current version into the tensors, or after an error into none.
/// Each is whole unless its entry of `firstRows` is 0 or more. It is an error
/// to pass no tensor.
DiecastError *diecastReceiverFill(const DiecastReceiver *receiver,
                                  const DiecastTensor *tensors,
                                  const int64_t *firstRows, int64_t count,
                                  int64_t *version);

/// Copies the current bytes of a tensor to memory of the sizes that
/// diecastManifestGetTensor gives.
DiecastError *diecastReceiverRead(const DiecastReceiver *receiver,
                                  const char *name, void *data, void *scales);

#ifdef __cplusplus
}
#endif

#endif // DIECAST_C_TRANSFER_H
