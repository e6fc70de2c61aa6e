// The fused GEMM alone: compile it for a shape and a format, pack a weight, and
// launch it on your own pointers and stream. Link DiecastGemmC, which loads
// LLVM and MLIR.

#ifndef DIECAST_C_GEMM_H
#define DIECAST_C_GEMM_H

#include "diecast-c/Types.h"

#ifdef __cplusplus
extern "C" {
#endif

/// output[m, n] = input[m, k] * weight + bias[n], for any m, summed in fp32. It
/// holds no weight, so one serves every Linear of its shape. Several threads
/// may use it at once.
typedef struct DiecastGemm DiecastGemm;

typedef struct DiecastGemmOptions {
  int64_t n;
  int64_t k;
  /// The weight's format, as a policy spells it, such as "fp8_e4m3:channel".
  const char *format;
  /// Each is DiecastF32, DiecastBF16 or DiecastF16. The product multiplies in
  /// the input's dtype.
  int32_t inputType;
  int32_t outputType;
  int32_t biasType;
  bool hasBias;
  /// Whether the weight is [k, n], as in Flax, and not [n, k], as in PyTorch.
  bool isTransposed;
  /// As in DiecastCompileOptions. Null is "cpu".
  const char *target;
  /// Run a GPU's kernels on the simulator.
  bool simulate;
  /// On the CPU. 0 takes the cores that this process may use.
  int64_t threads;
  /// Called with each warning of diecastGemmPack. Null prints them on stderr.
  void (*warn)(const char *message, void *context);
  void *context;
} DiecastGemmOptions;

/// For a GPU, the kernels are loaded on that of the thread's CUDA context, or
/// else on the first, in its primary context.
DiecastError *diecastGemmCompile(const DiecastGemmOptions *options,
                                 DiecastGemm **result);

/// It waits for the launches that are queued.
void diecastGemmDestroy(DiecastGemm *gemm);

int64_t diecastGemmGetPackedBytes(const DiecastGemm *gemm);

/// Encodes a weight of fp32, bf16 or fp16 into `packed`. Either may be on the
/// host or on the GPU, where it is read or written after the work on `stream`.
/// The call waits for that. A value that the format cannot hold is an error.
///
/// The order of the packed bytes belongs to this release and these options, so
/// do not store them.
DiecastError *diecastGemmPack(const DiecastGemm *gemm,
                              const DiecastTensor *weight, void *packed,
                              void *stream);

/// On a GPU, queues the product on `stream`, a CUstream that is not being
/// captured, and returns. `packed` must be aligned to 128 bytes there, and the
/// others to 16. Launches of one DiecastGemm run in turn, whatever their
/// streams.
///
/// On the CPU it returns with the result, and ignores `stream`.
DiecastError *diecastGemmLaunch(const DiecastGemm *gemm, int64_t m,
                                const void *input, const void *packed,
                                const void *bias, void *output, void *stream);

#ifdef __cplusplus
}
#endif

#endif // DIECAST_C_GEMM_H
