// The errors and tensors that all of Diecast's C API shares.

#ifndef DIECAST_C_TYPES_H
#define DIECAST_C_TYPES_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/// A function that can fail returns one of these, which the caller destroys, or
/// null on success. It writes its results only on success.
typedef struct DiecastError DiecastError;

/// Valid until the error is destroyed.
const char *diecastErrorGetMessage(const DiecastError *error);

/// Like every function that destroys something, it accepts null.
void diecastErrorDestroy(DiecastError *error);

/// These numbers never change, and a new dtype gets the next one.
typedef enum DiecastDType {
  DiecastF32 = 0,
  DiecastBF16 = 1,
  DiecastF16 = 2,
  DiecastE4M3 = 3,
  DiecastE5M2 = 4,
  DiecastE4M3FNUZ = 5,
  DiecastF64 = 6,
  DiecastI64 = 7,
  DiecastI32 = 8,
  DiecastI16 = 9,
  DiecastI8 = 10,
  DiecastBool = 11,
  DiecastU64 = 12,
  DiecastU32 = 13,
  DiecastU16 = 14,
  DiecastU8 = 15,
} DiecastDType;

/// Dense row-major elements, naturally aligned. It owns nothing. They are in
/// the host's memory, except that a session on a GPU also takes that GPU's.
typedef struct DiecastTensor {
  const char *name;
  /// A DiecastDType.
  int32_t dtype;
  int32_t numAxes;
  const int64_t *shape;
  void *data;
} DiecastTensor;

/// The library's release, such as "0.1.0".
const char *diecastGetVersion(void);

#ifdef __cplusplus
}
#endif

#endif // DIECAST_C_TYPES_H
