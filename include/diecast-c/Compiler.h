// Compiles a model from C. Link DiecastCompilerC, which loads LLVM and MLIR.

#ifndef DIECAST_C_COMPILER_H
#define DIECAST_C_COMPILER_H

#include "diecast-c/Types.h"

#ifdef __cplusplus
extern "C" {
#endif

/// All zeros gives the defaults of `diecast compile`.
typedef struct DiecastCompileOptions {
  /// A policy's file or a preset's name.
  const char *policy;
  /// The policy itself. `policy` then only names it in messages, and tells
  /// where `extends` looks.
  const char *policyText;
  /// The function to compile, if several are public.
  const char *entry;
  /// "cpu", "sm_80", "sm_86", "sm_89", "sm_90a", "sm_100" or "sm_120". The
  /// default is what the IR is lowered for, or else "cpu".
  const char *target;
  /// A checkpoint to compare the parameters with.
  const char *weights;
  /// Called with each warning, on the calling thread. Null prints them on
  /// stderr.
  void (*warn)(const char *message, void *context);
  void *context;
  /// Which arguments are parameters, as in "1:fc.weight,2:fc.bias".
  const char *params;
} DiecastCompileOptions;

/// Compiles `size` bytes of MLIR text or bytecode, and writes the artifact to
/// `folder`, whole or not at all. The IR may be a front end's, or the result of
/// any of Diecast's passes. `options` may be null. Several threads may call it
/// at once.
DiecastError *diecastCompile(const char *model, int64_t size,
                             const DiecastCompileOptions *options,
                             const char *folder);

#ifdef __cplusplus
}
#endif

#endif // DIECAST_C_COMPILER_H
