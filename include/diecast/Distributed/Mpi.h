// Open MPI, loaded at run time so that only mpirun's jobs need it.

#ifndef DIECAST_DISTRIBUTED_MPI_H
#define DIECAST_DISTRIBUTED_MPI_H

#define OMPI_SKIP_MPICXX
#include <mpi.h>
#include <unistd.h>

#include <mutex>

namespace diecast {

#define DIECAST_MPI_FUNCTIONS(X)                                               \
  X(allreduce, MPI_Allreduce)                                                  \
  X(broadcast, MPI_Bcast)                                                      \
  X(commCreateKeyval, MPI_Comm_create_keyval)                                  \
  X(commDup, MPI_Comm_dup)                                                     \
  X(commFree, MPI_Comm_free)                                                   \
  X(commRank, MPI_Comm_rank)                                                   \
  X(commSetAttr, MPI_Comm_set_attr)                                            \
  X(commSetErrhandler, MPI_Comm_set_errhandler)                                \
  X(commSize, MPI_Comm_size)                                                   \
  X(commSplitType, MPI_Comm_split_type)                                        \
  X(errorString, MPI_Error_string)                                             \
  X(finalize, MPI_Finalize)                                                    \
  X(finalized, MPI_Finalized)                                                  \
  X(getCount, MPI_Get_count)                                                   \
  X(iallreduce, MPI_Iallreduce)                                                \
  X(iallgather, MPI_Iallgather)                                                \
  X(ialltoallw, MPI_Ialltoallw)                                                \
  X(initialized, MPI_Initialized)                                              \
  X(initThread, MPI_Init_thread)                                               \
  X(iprobe, MPI_Iprobe)                                                        \
  X(irecv, MPI_Irecv)                                                          \
  X(isend, MPI_Isend)                                                          \
  X(queryThread, MPI_Query_thread)                                             \
  X(testAll, MPI_Testall)                                                      \
  X(typeCommit, MPI_Type_commit)                                               \
  X(typeContiguous, MPI_Type_contiguous)                                       \
  X(typeCreateHindexed, MPI_Type_create_hindexed)                              \
  X(typeFree, MPI_Type_free)                                                   \
  X(winAllocateShared, MPI_Win_allocate_shared)                                \
  X(winFence, MPI_Win_fence)                                                   \
  X(winFree, MPI_Win_free)                                                     \
  X(winSharedQuery, MPI_Win_shared_query)

/// Open MPI's constants are the addresses of these symbols.
#define DIECAST_MPI_HANDLES(X)                                                 \
  X(MPI_Comm, self, ompi_mpi_comm_self)                                        \
  X(MPI_Comm, world, ompi_mpi_comm_world)                                      \
  X(MPI_Datatype, byte, ompi_mpi_byte)                                         \
  X(MPI_Datatype, float32, ompi_mpi_float)                                     \
  X(MPI_Datatype, int64, ompi_mpi_int64_t)                                     \
  X(MPI_Errhandler, errorsReturn, ompi_mpi_errors_return)                      \
  X(MPI_Info, noInfo, ompi_mpi_info_null)                                      \
  X(MPI_Op, max, ompi_mpi_op_max)                                              \
  X(MPI_Op, min, ompi_mpi_op_min)                                              \
  X(MPI_Op, sum, ompi_mpi_op_sum)                                              \
  X(MPI_Request, noRequest, ompi_request_null)

/// Makes one call at a time, since a garbage collector may end a session in any
/// thread. MPI calls back when it is finalised.
inline std::recursive_mutex mpiMutex;

template <typename Function> struct MpiCall;
template <typename... Arguments> struct MpiCall<int(Arguments...)> {
  int operator()(Arguments... arguments) const {
    std::scoped_lock lock(mpiMutex);
    return function(arguments...);
  }

  int (*function)(Arguments...) = nullptr;
};

/// MPI can be initialised only once in a process, so there is only one of
/// these, and it is finalised at exit.
struct Mpi {
  /// Loads and initialises it on first use. Throws Error.
  static Mpi &get();

  /// Throws Error, and abandons the job, unless `code` is success.
  void check(int code);

  /// Returns false if `request` is not done after `seconds`, unless that is 0.
  /// Only a request that has little to move, and so waits for another process's
  /// work, `maySleep`: data stands still meanwhile.
  bool await(MPI_Request &request, double seconds = 0, bool maySleep = false);

  /// False once abandoned or finalised, and in a child that has been forked.
  bool isUsable() const;

  /// True once this process is out of step with the others. It then makes no
  /// more collective calls, which would hang; when it exits without having
  /// finalised, mpirun ends the job.
  bool abandoned = false;

  /// The most seconds that finalising waits, or 0 for no limit.
  double timeout = 0;
  pid_t process = getpid();

// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is being declared.
#define DIECAST_MEMBER(name, symbol) MpiCall<decltype(symbol)> name;
  DIECAST_MPI_FUNCTIONS(DIECAST_MEMBER)
#undef DIECAST_MEMBER
#define DIECAST_MEMBER(Type, name, symbol) Type name = nullptr;
  DIECAST_MPI_HANDLES(DIECAST_MEMBER)
#undef DIECAST_MEMBER
};

} // namespace diecast

#endif // DIECAST_DISTRIBUTED_MPI_H
