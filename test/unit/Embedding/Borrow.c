// borrow ARTIFACT WEIGHTS: runs test/Inputs/linear.mlir on this program's own
// buffers and stream, on the simulator's device 1. It prints the outputs of its
// second call, and then that call's stats.

#include "diecast-c/Runtime.h"

#include <cuda.h>

#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition)                                                     \
  ((condition) ? (void)0                                                       \
               : (fprintf(stderr, "failed: %s\n", #condition), exit(1)))
#define CUDA(call) REQUIRE((call) == CUDA_SUCCESS)

/// The context that this thread must have after every call of Diecast.
static CUcontext own;

static void check(DiecastError *error) {
  fputs(diecastErrorGetMessage(error), stderr);
  REQUIRE(!error);
  CUcontext current;
  CUDA(cuCtxGetCurrent(&current));
  REQUIRE(current == own);
}

static void use(CUcontext context) { CUDA(cuCtxSetCurrent(own = context)); }

int main(int argc, char **argv) {
  REQUIRE(argc == 3);
  CUcontext contexts[2];
  CUDA(cuInit(0));
  for (int device = 0; device < 2; ++device)
    CUDA(cuDevicePrimaryCtxRetain(&contexts[device], device));

  float x[2][4] = {{1, 2, 3, 4}, {-1, 0, 1, 0}}, y[2][6];
  union {
    CUdeviceptr address;
    void *pointer;
  } input, output;
  CUstream stream;
  use(contexts[1]);
  CUDA(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  CUDA(cuMemAlloc(&input.address, sizeof x));
  CUDA(cuMemAlloc(&output.address, sizeof y));

  // The session takes the current GPU, and keeps to it whatever is current
  // later.
  DiecastSession *session;
  DiecastSessionOptions options = {.simulate = true};
  check(diecastSessionCreate(argv[1], &options, &session));
  use(contexts[0]);
  check(diecastSessionLoadWeights(session, argv[2]));

  int64_t shape[] = {2, 4}, numOutputs;
  DiecastTensor tensor = {"x", DiecastF32, 2, shape, input.pointer};
  const DiecastTensor *outputs;
  for (int call = 0; call < 2; ++call) {
    // Only the stream orders this copy before the run, and the run before the
    // next.
    use(contexts[1]);
    x[0][0] = (float)call;
    CUDA(cuMemcpyHtoDAsync(input.address, x, sizeof x, stream));
    use(call ? contexts[0] : NULL);
    check(diecastSessionSetInputs(session, &tensor, 1, &outputs, &numOutputs));
    check(diecastSessionEnqueue(session, &output.pointer, 1, stream));
  }
  use(contexts[1]);
  CUDA(cuMemcpyDtoHAsync(y, output.address, sizeof y, stream));
  CUDA(cuStreamSynchronize(stream));
  for (int i = 0; i < 12; ++i)
    printf("%.9g%c", y[i / 6][i % 6], i < 11 ? ' ' : '\n');

  use(contexts[0]);
  const char *stats;
  check(diecastSessionGetStats(session, &stats));
  puts(stats);
  check(diecastSessionWait(session));
  diecastSessionDestroy(session);
  check(NULL);

  // A session can also be given its GPU, whose memory it then accepts.
  check(diecastSessionCreateOnDevice(argv[1], &options, 1, &session));
  check(diecastSessionLoadWeights(session, argv[2]));
  check(diecastSessionSetInputs(session, &tensor, 1, &outputs, &numOutputs));
  use(contexts[1]);
  CUDA(cuMemsetD8(output.address, 0, sizeof y));
  check(diecastSessionRun(session, &output.pointer, 1));
  diecastSessionDestroy(session);
  float again[2][6];
  CUDA(cuMemcpyDtoH(again, output.address, sizeof again));
  for (int i = 0; i < 12; ++i)
    REQUIRE(again[i / 6][i % 6] == y[i / 6][i % 6]);
}
