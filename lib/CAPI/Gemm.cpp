// The C API of the fused GEMM alone.

#include "diecast-c/Gemm.h"

#include "Boundary.h"
#include "diecast/Pipelines/CompileLinear.h"
#include "diecast/Runtime/LoneGemm.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

#include <cstdio>

using namespace diecast;

struct DiecastGemm {
  LoneGemm gemm;
  void (*warn)(const char *message, void *context);
  void *context;
};

static LinearShape getShape(const DiecastGemmOptions &options) {
  constexpr int64_t longest = int64_t(1) << 28;
  if (std::min(options.n, options.k) < 1 ||
      std::max(options.n, options.k) > longest)
    throw Error(concat("expected n and k from 1 to ", longest, ", found ",
                       options.n, " and ", options.k));
  LinearShape shape{.n = options.n,
                    .k = options.k,
                    .axis = !options.isTransposed,
                    .format = capi::getFormat(options.format),
                    .compute = capi::getFloatType(options.inputType, "input"),
                    .output = capi::getFloatType(options.outputType, "output")};
  if (options.hasBias)
    shape.bias = capi::getFloatType(options.biasType, "bias");
  if (!canFuse(shape.getEncoding(), shape.getWindow()))
    throw Error(concat("no fused kernel reads ", options.format));
  return shape;
}

DiecastError *diecastGemmCompile(const DiecastGemmOptions *options,
                                 DiecastGemm **result) {
  return capi::guard([&] {
    LinearShape shape = getShape(capi::require(options, "options"));
    capi::checkGiven(static_cast<const void *>(result), "a place for the GEMM");
    if (options->threads < 0)
      throw Error(
          concat("expected a number of threads, found ", options->threads));
    std::string target =
        options->target && *options->target ? options->target : "cpu";
    *result = new DiecastGemm{
        target == "cpu"
            ? LoneGemm(shape, options->threads)
            : LoneGemm(shape, compileLinear(shape, target), options->simulate),
        options->warn, options->context};
  });
}

void diecastGemmDestroy(DiecastGemm *gemm) { delete gemm; }

int64_t diecastGemmGetPackedBytes(const DiecastGemm *gemm) {
  return gemm ? gemm->gemm.getPackedBytes() : 0;
}

DiecastError *diecastGemmPack(const DiecastGemm *gemm,
                              const DiecastTensor *weight, void *packed,
                              void *stream) {
  return capi::guard([&] {
    capi::checkGiven(gemm, "a GEMM");
    capi::checkGiven(packed, "memory for the packed weight");
    DiecastTensor named = capi::require(weight, "a weight");
    named.name = named.name ? named.name : "weight";
    for (const std::string &warning :
         gemm->gemm.pack(capi::unwrap(named), packed, stream))
      if (gemm->warn)
        gemm->warn(warning.c_str(), gemm->context);
      else
        std::fprintf(stderr, "diecast: warning: %s\n", warning.c_str());
  });
}

DiecastError *diecastGemmLaunch(const DiecastGemm *gemm, int64_t m,
                                const void *input, const void *packed,
                                const void *bias, void *output, void *stream) {
  return capi::guard([&] {
    capi::require(gemm, "a GEMM")
        .gemm.launch({m, input, packed, bias, output}, stream);
  });
}
