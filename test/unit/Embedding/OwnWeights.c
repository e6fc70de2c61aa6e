// own-weights ARTIFACT SAVED: runs test/Inputs/linear.mlir on weights from this
// program's own memory, on the simulator. It prints a line of outputs for each
// set of weights, and then the stats of taking the first set.

#include "diecast-c/Runtime.h"

#include <cuda.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition)                                                     \
  ((condition) ? (void)0                                                       \
               : (fprintf(stderr, "failed: %s\n", #condition), exit(1)))
#define CUDA(call) REQUIRE((call) == CUDA_SUCCESS)

static void check(DiecastError *error) {
  fputs(diecastErrorGetMessage(error), stderr);
  REQUIRE(!error);
}

static void expectError(DiecastError *error, const char *text) {
  REQUIRE(strstr(diecastErrorGetMessage(error), text));
  diecastErrorDestroy(error);
}

typedef union {
  CUdeviceptr address;
  void *pointer;
} DeviceMemory;

static CUstream stream;

/// Only the stream orders this copy before the session's kernels.
static void upload(DeviceMemory to, const void *from, size_t bytes) {
  CUDA(cuMemcpyHtoDAsync(to.address, from, bytes, stream));
}

/// Queues a run, and does not wait for it.
static void enqueue(DiecastSession *session, DeviceMemory output) {
  static float x[2][4] = {{1, 2, 3, 4}, {-1, 0, 1, 0}};
  int64_t shape[] = {2, 4}, numOutputs;
  DiecastTensor input = {"x", DiecastF32, 2, shape, x};
  const DiecastTensor *outputs;
  check(diecastSessionSetInputs(session, &input, 1, &outputs, &numOutputs));
  check(diecastSessionEnqueue(session, &output.pointer, 1, stream));
}

int main(int argc, char **argv) {
  REQUIRE(argc == 3);
  CUcontext context, current;
  CUDA(cuInit(0));
  CUDA(cuDevicePrimaryCtxRetain(&context, 0));
  CUDA(cuCtxSetCurrent(context));
  CUDA(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));

  enum { Runs = 4 };
  float weight[24], bias[6] = {0}, y[12];
  DeviceMemory onGpu[2], outputs[Runs];
  CUDA(cuMemAlloc(&onGpu[0].address, sizeof weight));
  CUDA(cuMemAlloc(&onGpu[1].address, sizeof bias));
  for (int run = 0; run < Runs; ++run)
    CUDA(cuMemAlloc(&outputs[run].address, sizeof y));
  int64_t shape[] = {6, 4};
  DiecastTensor tensors[] = {
      {"fc.weight", DiecastF32, 2, shape, onGpu[0].pointer},
      {"fc.bias", DiecastF32, 1, shape, onGpu[1].pointer}};

  DiecastSession *session;
  DiecastSessionOptions options = {.simulate = true};
  check(diecastSessionCreate(argv[1], &options, &session));
  expectError(diecastSessionSetWeights(session, tensors, 1, stream),
              "'fc.bias' is missing");
  for (int i = 0; i < 24; ++i)
    weight[i] = (float)(i % 8 - 7) / 64;
  upload(onGpu[0], weight, sizeof weight);
  upload(onGpu[1], bias, sizeof bias);
  check(diecastSessionSetWeights(session, tensors, 2, stream));
  const char *text;
  check(diecastSessionGetStats(session, &text));
  char *stats = strdup(text);
  enqueue(session, outputs[0]);

  // One weight from the host, while that run is still queued.
  for (int i = 0; i < 6; ++i)
    bias[i] = (float)i / 8;
  tensors[1].data = bias;
  check(diecastSessionReplaceWeights(session, &tensors[1], 1, stream));
  enqueue(session, outputs[1]);

  bias[0] = 1;
  weight[0] = INFINITY;
  upload(onGpu[0], weight, sizeof weight);
  expectError(diecastSessionReplaceWeights(session, tensors, 2, stream),
              "'fc.weight' has 1 infinite value");
  expectError(diecastSessionReplaceWeights(session, NULL, 2, stream), "null");
  enqueue(session, outputs[2]);

  check(diecastSessionSaveWeights(session, argv[2]));
  diecastSessionDestroy(session);
  check(diecastSessionCreate(argv[1], &options, &session));
  check(diecastSessionLoadWeights(session, argv[2]));
  enqueue(session, outputs[3]);
  diecastSessionDestroy(session);

  CUDA(cuCtxGetCurrent(&current));
  REQUIRE(current == context);
  for (int run = 0; run < Runs; ++run) {
    CUDA(cuMemcpyDtoHAsync(y, outputs[run].address, sizeof y, stream));
    CUDA(cuStreamSynchronize(stream));
    for (int i = 0; i < 12; ++i)
      printf("%.9g%c", y[i], i < 11 ? ' ' : '\n');
  }
  puts(stats);
  free(stats);
}
