// The few calls of NCCL 2 that Diecast makes, so that building needs no nccl.h.
// The simulator defines them, and a test compiles them against the real one.

#ifndef DIECAST_CUDA_NCCLAPI_H
#define DIECAST_CUDA_NCCLAPI_H

#include <cuda.h>

namespace diecast::nccl {

struct UniqueId {
  char internal[128];
};
using Comm = struct Opaque *;
// NOLINTNEXTLINE(performance-enum-size)
enum class Result : int {
  Success = 0,
  UnhandledCudaError = 1,
  SystemError = 2,
  InvalidArgument = 4,
  InvalidUsage = 5,
  RemoteError = 6,
  InProgress = 7,
};
// NOLINTNEXTLINE(performance-enum-size)
enum class DataType : int { Uint8 = 1, Float16 = 6, Float32 = 7, Bfloat16 = 9 };
enum class Op : int { Sum = 0, Average = 4 }; // NOLINT(performance-enum-size)

struct Functions {
  Result (*ncclGetUniqueId)(UniqueId *id);
  Result (*ncclCommInitRank)(Comm *comm, int ranks, UniqueId id, int rank);
  Result (*ncclAllGather)(const void *send, void *receive, size_t sendCount,
                          DataType type, Comm comm, CUstream stream);
  Result (*ncclBroadcast)(const void *send, void *receive, size_t count,
                          DataType type, int root, Comm comm, CUstream stream);
  Result (*ncclReduce)(const void *send, void *receive, size_t count,
                       DataType type, Op op, int root, Comm comm,
                       CUstream stream);
  Result (*ncclReduceScatter)(const void *send, void *receive,
                              size_t receiveCount, DataType type, Op op,
                              Comm comm, CUstream stream);
  Result (*ncclAllReduce)(const void *send, void *receive, size_t count,
                          DataType type, Op op, Comm comm, CUstream stream);
  Result (*ncclGroupStart)();
  Result (*ncclGroupEnd)();
  Result (*ncclCommGetAsyncError)(Comm comm, Result *error);
  Result (*ncclCommFinalize)(Comm comm);
  Result (*ncclCommAbort)(Comm comm);
  Result (*ncclCommDestroy)(Comm comm);
  const char *(*ncclGetErrorString)(Result result);
};

#define DIECAST_NCCL_FUNCTIONS(X)                                              \
  X(ncclGetUniqueId)                                                           \
  X(ncclCommInitRank)                                                          \
  X(ncclAllGather)                                                             \
  X(ncclBroadcast)                                                             \
  X(ncclReduce)                                                                \
  X(ncclReduceScatter)                                                         \
  X(ncclAllReduce)                                                             \
  X(ncclGroupStart)                                                            \
  X(ncclGroupEnd)                                                              \
  X(ncclCommGetAsyncError)                                                     \
  X(ncclCommFinalize)                                                          \
  X(ncclCommAbort)                                                             \
  X(ncclCommDestroy)                                                           \
  X(ncclGetErrorString)

} // namespace diecast::nccl

#endif // DIECAST_CUDA_NCCLAPI_H
