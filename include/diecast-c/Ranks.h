// Makes sessions the ranks of a job that a host program runs, as
// torch.distributed does, and lets a host use the job that mpirun started.

#ifndef DIECAST_C_RANKS_H
#define DIECAST_C_RANKS_H

#include "diecast-c/Runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/// Bytes that go to another rank, or come from it. The pieces that one rank
/// sends to another match those that the other receives, in order and in size.
typedef struct DiecastPiece {
  int64_t rank;
  void *data;
  int64_t bytes;
} DiecastPiece;

/// A host's collectives, on the host's memory. A session calls them on the
/// thread that calls it, in the same order on every rank. Each `start` begins
/// an operation, whose memory stays valid until `wait` returns for its ticket.
/// No two of a process's tickets are equal.
typedef struct DiecastCollectives {
  int64_t rank;
  int64_t size;
  void *context;
  /// Copies the `bytes` at every rank's `own` to `all`, end to end.
  void (*startGather)(void *context, int64_t ticket, const void *own,
                      int64_t bytes, void *all);
  /// The two arrays last only until it returns. No piece is empty.
  void (*startExchange)(void *context, int64_t ticket,
                        const DiecastPiece *sends, int64_t numSends,
                        const DiecastPiece *receives, int64_t numReceives);
  /// All-reduces, in place.
  void (*startMax)(void *context, int64_t ticket, float *values, int64_t count);
  void (*startSum)(void *context, int64_t ticket, int64_t *values,
                   int64_t count);
  /// Sets `*fault` to null if the operation has succeeded, or else to a message
  /// that lasts until the next call. Leaving it as it is counts as a failure.
  void (*wait)(void *context, int64_t ticket, const char **fault);
} DiecastCollectives;

/// diecastSessionCreate for one rank of the host's job, under any launcher.
/// `collectives` is copied. Its context must outlive the session.
DiecastError *diecastSessionCreateAsRank(const char *artifact,
                                         const DiecastSessionOptions *options,
                                         const DiecastCollectives *collectives,
                                         DiecastSession **result);

/// The most seconds that a rank should wait for another, or 0 for no limit.
DiecastError *diecastGetTimeout(double *seconds);

/// Sends and receives pieces among the processes that Open MPI's mpirun
/// started. All must call it, and it returns when this one's part is done.
DiecastError *diecastMpiExchange(const DiecastPiece *sends, int64_t numSends,
                                 const DiecastPiece *receives,
                                 int64_t numReceives);

#ifdef __cplusplus
}
#endif

#endif // DIECAST_C_RANKS_H
