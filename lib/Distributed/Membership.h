// One session's place in an MPI job, from joining to leaving.

#ifndef DIECAST_LIB_DISTRIBUTED_MEMBERSHIP_H
#define DIECAST_LIB_DISTRIBUTED_MEMBERSHIP_H

#include "diecast/Distributed/Mpi.h"

#include <cstdint>
#include <limits>

namespace diecast {

/// What processes tell each other in a status all-reduce, which begins or ends
/// each piece of work. Each field is the first rank of which it is true.
struct JobStatus {
  static constexpr int64_t nobody = std::numeric_limits<int64_t>::max();

  int64_t leaves = nobody;
  /// Is about to run.
  int64_t runs = nobody;
  /// Has come to the end of any other work.
  int64_t works = nobody;
  int64_t failed = nobody;
  int64_t changedMasters = nobody;
};

/// Freeing a communicator or a window waits for every process, but a garbage
/// collector ends each process's session at a time of its own. So leaving only
/// starts a last status all-reduce, and a later `join` frees what all have
/// left.
class Membership {
public:
  /// Collective. The result is valid until `leave`. Throws Error.
  static Membership &join();

  /// Collective. Gives up, by throwing Error, after `timeout` seconds if that
  /// is not 0.
  JobStatus reduceStatus(JobStatus own, double timeout);

  /// Tells the others at their next status all-reduce, and does not wait.
  void leave();

  /// True once some processes have left while others were in a status
  /// all-reduce. No more collectives may be called on `all`.
  bool isBrokenUp() const { return brokenUp; }

  MPI_Comm all = nullptr;
  /// Null, or freed along with `all`.
  MPI_Win window = nullptr;
  int rank = 0;

private:
  static void freeDeserted(MPI_Comm among);
  static int leaveAll(MPI_Comm, int, void *, void *);
  void startReduction(JobStatus own);

  /// Members, since MPI still writes to them after an all-reduce is given up.
  JobStatus status;
  MPI_Request request = nullptr;
  bool hasLeft = false;
  bool brokenUp = false;
};

} // namespace diecast

#endif // DIECAST_LIB_DISTRIBUTED_MEMBERSHIP_H
