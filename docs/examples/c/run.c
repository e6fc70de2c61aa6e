// run ARTIFACT WEIGHTS: prints a language model's fp32 logits for three tokens.

#include "diecast-c/Runtime.h"

#include <stdio.h>
#include <stdlib.h>

static void check(DiecastError *error) {
  if (!error)
    return;
  fprintf(stderr, "%s\n", diecastErrorGetMessage(error));
  diecastErrorDestroy(error);
  exit(1);
}

int main(int argc, char **argv) {
  if (argc != 3)
    return fputs("usage: run ARTIFACT WEIGHTS\n", stderr), 1;
  DiecastSession *session;
  check(diecastSessionCreate(argv[1], NULL, &session));
  check(diecastSessionLoadWeights(session, argv[2]));

  int64_t tokens[] = {5, 17, 42}, shape[] = {1, 3}, numOutputs;
  DiecastTensor input = {"input_ids", DiecastI64, 2, shape, tokens};
  const DiecastTensor *outputs;
  check(diecastSessionSetInputs(session, &input, 1, &outputs, &numOutputs));
  if (numOutputs != 1 || outputs[0].dtype != DiecastF32)
    return fputs("expected a model with one fp32 output\n", stderr), 1;

  int64_t count = 1;
  for (int axis = 0; axis < outputs[0].numAxes; ++axis)
    count *= outputs[0].shape[axis];
  float *logits = malloc(count * sizeof(float));
  check(diecastSessionRun(session, (void *[]){logits}, 1));
  for (int64_t i = 0; i < count; ++i)
    printf("%.9g\n", logits[i]);
  free(logits);
  diecastSessionDestroy(session);
}
