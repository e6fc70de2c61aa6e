// Runs a compiled artifact from C. Link DiecastRuntimeC, which loads no LLVM.

#ifndef DIECAST_C_RUNTIME_H
#define DIECAST_C_RUNTIME_H

#include "diecast-c/Types.h"

#ifdef __cplusplus
extern "C" {
#endif

/// One rank of a model, for one thread at a time. Under mpirun each process is
/// a rank, and all must create, load, run and destroy their sessions alike.
/// No call changes the thread's CUDA context. A forked child can go on with a
/// session on the CPU, unless that is a rank of mpirun; others give it an
/// error.
typedef struct DiecastSession DiecastSession;

/// All zeros gives the defaults.
typedef struct DiecastSessionOptions {
  /// "auto", "direct", "collective" or, on GPUs, "staged".
  const char *gather;
  /// 0 takes the cores that this process may use.
  int64_t threads;
  /// Run a GPU artifact on the simulator.
  bool simulate;
} DiecastSessionOptions;

/// `artifact` is a folder that the compiler wrote. `options` may be null. Code
/// for a GPU runs on that of the thread's CUDA context. Under mpirun, or with
/// no context, a process takes the GPU of its place on its host.
DiecastError *diecastSessionCreate(const char *artifact,
                                   const DiecastSessionOptions *options,
                                   DiecastSession **result);
/// The same on the GPU `device`, in its primary context.
DiecastError *diecastSessionCreateOnDevice(const char *artifact,
                                           const DiecastSessionOptions *options,
                                           int32_t device,
                                           DiecastSession **result);
/// It waits for the runs that are queued.
void diecastSessionDestroy(DiecastSession *session);

/// `path` is a safetensors file, an index file or a folder. This and the next
/// two wait for the runs that are queued. If one of them refuses its input, the
/// session keeps the weights that it had.
DiecastError *diecastSessionLoadWeights(DiecastSession *session,
                                        const char *path);

/// The same from memory, matched and checked as a checkpoint's tensors are.
/// Each is whole, on the host or on the session's GPU, where kernels then
/// encode it. They are read after the work that is queued on `stream`, which is
/// as in diecastSessionEnqueue, and are not needed once this returns.
DiecastError *diecastSessionSetWeights(DiecastSession *session,
                                       const DiecastTensor *tensors,
                                       int64_t numTensors, void *stream);

/// The same for some of the weights, while the others stay. A tensor that is
/// not the model's is an error.
DiecastError *diecastSessionReplaceWeights(DiecastSession *session,
                                           const DiecastTensor *tensors,
                                           int64_t numTensors, void *stream);

/// Writes the weights as the session holds them to a safetensors file, from
/// which diecastSessionLoadWeights takes the same bits. Every rank must call
/// it. The first one writes, and so does any other whose `path` is not empty.
DiecastError *diecastSessionSaveWeights(DiecastSession *session,
                                        const char *path);

/// Waits until every rank has called it. If any gave a `message`, which tells
/// of a fault in work of the caller's own, it returns an error on all of them.
DiecastError *diecastSessionShareFault(DiecastSession *session,
                                       const char *message);

/// The model's inputs, with no data, and -1 for each dynamic extent. They last
/// as long as the session.
DiecastError *diecastSessionGetInputs(DiecastSession *session,
                                      const DiecastTensor **inputs,
                                      int64_t *numInputs);

/// Inputs are matched by name. Each run reads them in place, so their data must
/// last until it has ended. One on the GPU must have exactly the model's dtype,
/// with 0 or 1 for a bool. A state must overlap no other input. `*outputs` then
/// has each output's name, dtype and shape, and lasts until the next inputs are
/// set.
DiecastError *diecastSessionSetInputs(DiecastSession *session,
                                      const DiecastTensor *inputs,
                                      int64_t numInputs,
                                      const DiecastTensor **outputs,
                                      int64_t *numOutputs);

/// Writes each output to its destination, which is aligned to its dtype. It may
/// start where an input does, as for a state; any other overlap is an error.
/// In a model that trains, the last outputs are a `grad.NAME` for each master:
/// this rank's rows of the mean over ranks. Those go all to the host, or all to
/// the GPU. If any tensor is on the GPU, the run follows the work on CUDA's
/// default stream. It returns when it has ended.
DiecastError *diecastSessionRun(DiecastSession *session,
                                void *const *destinations,
                                int64_t numDestinations);

/// The same, queued on `stream`: a CUstream or cudaStream_t of the session's
/// GPU, or null for the default one. It returns at once, unless the run needs
/// the host: on a CPU, or for a destination on the host, an input in pinned
/// memory, gradients or NCCL. A run that fails after this has returned fills
/// its destinations other than states with one bits, which are NaN. So do later
/// runs, until diecastSessionWait or another call has returned the error.
DiecastError *diecastSessionEnqueue(DiecastSession *session,
                                    void *const *destinations,
                                    int64_t numDestinations, void *stream);

/// A training step's forward pass alone. It takes no destinations for the
/// masters' gradients, and leaves those for the inputs' gradients unwritten.
/// An input `output_grad.NAME` need not have been given. It follows the work
/// on `stream`, and returns when it has ended.
DiecastError *diecastSessionRunForward(DiecastSession *session,
                                       void *const *destinations,
                                       int64_t numDestinations, void *stream);

/// The backward pass, which must come next. That call's inputs and destinations
/// must be as it left them. `outputGradients` are the inputs
/// `output_grad.NAME`, on the host or the GPU; one that is left out is zeros.
/// `destinations` has one for each master.
DiecastError *diecastSessionRunBackward(DiecastSession *session,
                                        const DiecastTensor *outputGradients,
                                        int64_t numOutputGradients,
                                        void *const *destinations,
                                        int64_t numDestinations, void *stream);

/// Waits for the runs that are queued, and returns the error of one that
/// failed.
DiecastError *diecastSessionWait(DiecastSession *session);

/// While a call runs the model or waits for it, it calls `check` ten times a
/// second on its own thread, and ends with an error if that returns true. The
/// session stays usable, but states may be partly written. `check` must not
/// call the session, and may be null.
DiecastError *diecastSessionSetInterruptCheck(DiecastSession *session,
                                              bool (*check)(void *context),
                                              void *context);

/// This rank's rows of a trainable parameter. They are in the session's own
/// memory on the host, until diecastSessionMoveMasters.
typedef struct DiecastMaster {
  DiecastTensor rows;
  int64_t firstRow;
  /// Of the whole parameter. A scalar has 1, which every rank holds.
  int64_t numRows;
  /// The other names of a tied parameter, then null.
  const char *const *aliases;
} DiecastMaster;

/// `*masters` lasts as long as the session.
DiecastError *diecastSessionGetMasters(DiecastSession *session,
                                       const DiecastMaster **masters,
                                       int64_t *numMasters);

/// Moves the masters, once, to the caller's memory on the session's GPU, where
/// kernels then hash and encode them. `places` has room for each master's rows,
/// and must last as long as the session is used. Calls that take a stream read
/// them after the work on it, and loading, saving and gathering after all of
/// the GPU's. Before any weights are loaded, there is nothing to copy.
DiecastError *diecastSessionMoveMasters(DiecastSession *session,
                                        void *const *places, int64_t numPlaces);

/// The most rows that any rank has of the master at `index`.
DiecastError *diecastSessionGetRowsPerRank(DiecastSession *session,
                                           int64_t index, int64_t *rows);

/// Call this before a run if the masters may have been written. It compares a
/// hash of them, and the run encodes them again if they differ on any rank.
DiecastError *diecastSessionCheckMasters(DiecastSession *session,
                                         bool *haveChanged);
/// The same after the work on `stream`, which is as in diecastSessionEnqueue.
/// The one above takes the default stream.
DiecastError *diecastSessionCheckMastersOnStream(DiecastSession *session,
                                                 void *stream,
                                                 bool *haveChanged);

/// Writes all ranks' rows of the master at `index` to the host's memory. Every
/// rank must call it.
DiecastError *diecastSessionGatherMaster(DiecastSession *session, int64_t index,
                                         void *destination);

/// All the mxfp8 scales that the parameter `name` is gathered with, or with
/// `backward` those of its column-wise data, in a vendor's `layout` such as
/// "cuda" or "hip". The bytes last until the next call of this function. Every
/// rank must call it.
DiecastError *diecastSessionGatherScales(DiecastSession *session,
                                         const char *name, const char *layout,
                                         bool backward, DiecastTensor *scales);

/// `*json` is an object that lasts until the next call. It has the `warnings`
/// of the latest load or run, this process's `rank`, and figures as in
/// `diecast run --stats`.
DiecastError *diecastSessionGetStats(DiecastSession *session,
                                     const char **json);

#ifdef __cplusplus
}
#endif

#endif // DIECAST_C_RUNTIME_H
