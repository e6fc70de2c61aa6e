// compile POLICY_TEXT ARTIFACT < MODEL: compiles a model of up to 16 MB.

#include "diecast-c/Compiler.h"

#include <stdio.h>

static char model[1 << 24];

int main(int argc, char **argv) {
  if (argc != 3)
    return fputs("usage: compile POLICY_TEXT ARTIFACT < MODEL\n", stderr), 1;
  size_t size = fread(model, 1, sizeof model, stdin);
  DiecastCompileOptions options = {.policyText = argv[1]};
  DiecastError *error = diecastCompile(model, size, &options, argv[2]);
  if (!error)
    return 0;
  fprintf(stderr, "%s\n", diecastErrorGetMessage(error));
  diecastErrorDestroy(error);
  return 1;
}
