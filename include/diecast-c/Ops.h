// Single ops on an encoded weight, on the caller's memory and stream. They are
// in DiecastRuntimeC, which loads no LLVM, and `diecast.apply` runs on them.

#ifndef DIECAST_C_OPS_H
#define DIECAST_C_OPS_H

#include "diecast-c/Types.h"

#ifdef __cplusplus
extern "C" {
#endif

/// A format on a shape. Such a weight is a list of dense planes, laid out as in
/// a checkpoint: its codes, and then its scales if the format has any.
typedef struct DiecastEncoding {
  /// As a policy spells it, such as "fp8_e4m3:channel" or "bf16".
  const char *format;
  int64_t numAxes;
  const int64_t *shape;
  /// The axes of its output features, and in a stack that of the experts too.
  int64_t numChannelAxes;
  const int64_t *channelAxes;
} DiecastEncoding;

enum { DiecastMostPlanes = 4 };

/// Writes the number of planes and the DiecastDType of each. `shapes` and
/// `groups` get `numAxes` numbers for each plane: its extents, and how many
/// values along each axis share one of its entries.
DiecastError *diecastEncodingDescribe(const DiecastEncoding *encoding,
                                      int64_t *numPlanes, int32_t *dtypes,
                                      int64_t *shapes, int64_t *groups);

/// A product sees a weight as the matrix of its first axis by all the others,
/// and a stack as one matrix of its last two axes for each expert.
typedef enum DiecastOpKind {
  /// result = the largest finite magnitude in each of the input's groups, in
  /// fp32 and laid out as the scales.
  DiecastOpMeasure = 0,
  /// planes = the input, which has the weight's shape.
  DiecastOpEncode = 1,
  /// result = the weight's values.
  DiecastOpDecode = 2,
  /// result[i] = weight[indices[i]].
  DiecastOpLookup = 3,
  /// result[rows, n] = input[rows, k] * weight + bias[n], summed in fp32.
  DiecastOpLinear = 4,
  /// The same, where row i takes the matrix indices[i] of a stack.
  DiecastOpExperts = 5,
} DiecastOpKind;

/// Dtypes are DiecastDTypes. An op ignores those of operands that it lacks.
typedef struct DiecastOpOptions {
  DiecastEncoding weight;
  /// A DiecastOpKind.
  int32_t kind;
  /// The axis of the matrix that a product sums over: 1 for [n, k].
  int32_t axis;
  int32_t inputType;
  /// A product rounds its input to the first, and its sums to the second.
  int32_t computeType;
  int32_t outputType;
  int32_t resultType;
  int32_t biasType;
  bool hasBias;
} DiecastOpOptions;

/// It holds no weight, so one serves all that have its encoding. Several
/// threads may use it at once.
typedef struct DiecastOp DiecastOp;

/// A GPU, in its primary context.
typedef struct DiecastGpu DiecastGpu;

/// `simulated` is null for a real GPU, or else a target for the simulator.
DiecastError *diecastGpuOpen(int32_t index, const char *simulated,
                             DiecastGpu **result);
/// The ops on it stay valid.
void diecastGpuDestroy(DiecastGpu *gpu);
/// What to compile for, such as "sm_90a".
const char *diecastGpuGetTarget(const DiecastGpu *gpu);

/// False if there is no kernel for it: decode the weight instead. A GPU also
/// has none that decodes nothing, or that looks up in any weight but a matrix.
DiecastError *diecastOpIsSupported(const DiecastOpOptions *options,
                                   bool isOnGpu, bool *result);

/// Writes the IR of an op, from which `diecast compile --target` makes its
/// artifact for a GPU. Measuring and encoding need none.
DiecastError *diecastOpWriteSource(const DiecastOpOptions *options,
                                   const char *file);

/// `gpu` is null for the CPU. `artifact` is a folder, or null if the op needs
/// none.
DiecastError *diecastOpCreate(const DiecastOpOptions *options,
                              const DiecastGpu *gpu, const char *artifact,
                              DiecastOp **result);
/// Its work must have ended.
void diecastOpDestroy(DiecastOp *op);

/// It is 0 on the CPU.
DiecastError *diecastOpGetWorkspaceBytes(const DiecastOp *op, int64_t rows,
                                         int64_t *result);

/// Operands are dense, and what is written overlaps no other. On the CPU they
/// are naturally aligned. On a GPU the codes and the workspace are aligned to
/// 128 bytes, and the others to 16.
typedef struct DiecastOpCall {
  /// Of a product's input, or the indices of a lookup.
  int64_t rows;
  /// On the CPU. 0 takes the cores that this process may use.
  int64_t threads;
  /// A CUstream, on a GPU.
  void *stream;
  /// It need not be cleared, and is free once the call's work has ended.
  void *workspace;
  const void *input;
  const int64_t *indices;
  const void *bias;
  void *result;
  /// Null, or what encoding takes in place of the input's own largest
  /// magnitudes, as DiecastOpMeasure gives them.
  const float *maxima;
  void *planes[DiecastMostPlanes];
} DiecastOpCall;

/// Runs any op but DiecastOpEncode. On a GPU it only launches kernels, so the
/// stream may be one that is being captured. An index out of range is an error;
/// on a GPU a kernel traps, which fails a later call that waits for it.
DiecastError *diecastOpRun(const DiecastOp *op, const DiecastOpCall *call);

/// Runs a DiecastOpEncode. A value that the format cannot hold is an error,
/// unless it `saturates`. Messages call the weight `name`. `warn` is called
/// with each warning, and null prints them on stderr. On a GPU it waits for the
/// stream.
DiecastError *diecastOpEncode(const DiecastOp *op, const DiecastOpCall *call,
                              const char *name, bool saturates,
                              void (*warn)(const char *message, void *context),
                              void *context);

#ifdef __cplusplus
}
#endif

#endif // DIECAST_C_OPS_H
