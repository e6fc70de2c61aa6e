// Multiplies by a weight that is stored in fp8, with no model and no IR.

#include "diecast-c/Gemm.h"

#include <stdio.h>
#include <stdlib.h>

static void check(DiecastError *error) {
  if (!error)
    return;
  fprintf(stderr, "%s\n", diecastErrorGetMessage(error));
  exit(1);
}

int main(void) {
  DiecastGemmOptions options = {.n = 2, .k = 3, .format = "fp8_e4m3:channel"};
  DiecastGemm *gemm = NULL;
  check(diecastGemmCompile(&options, &gemm));

  float values[] = {1, 2, 4, -7, 0, 14};
  int64_t shape[] = {2, 3};
  DiecastTensor weight = {"weight", DiecastF32, 2, shape, values};
  void *packed = malloc(diecastGemmGetPackedBytes(gemm));
  check(diecastGemmPack(gemm, &weight, packed, NULL));

  float input[] = {1, 10, 100}, output[2];
  check(diecastGemmLaunch(gemm, 1, input, packed, NULL, output, NULL));
  printf("%g %g\n", output[0], output[1]);
  free(packed);
  diecastGemmDestroy(gemm);
}
