// Times the fused GEMM on each instruction set that this processor has.

#include "WeightPool.h"
#include "diecast/Kernels/Gemm.h"

#include <benchmark/benchmark.h>
#include <omp.h>

#include <string>

namespace diecast::bench {
namespace {

using namespace cpu;

enum class Use : uint8_t {
  /// All threads share one product, whose weight comes from memory.
  Layer,
  /// One thread multiplies activations that are in its cache.
  Attention,
};

void timeGemm(benchmark::State &state, Isa isa, Gemm gemm, Format format,
              Use use) {
  bool alongRows = gemm.contractionAxis == 1;
  int64_t rows = alongRows ? gemm.n : gemm.k,
          columns = alongRows ? gemm.k : gemm.n;
  Encoding encoding =
      Encoding::get({rows, columns}, format, {1 - gemm.contractionAxis});
  int64_t bytes = encoding.getByteSize();
  int parts = use == Use::Layer ? omp_get_max_threads() : 1;

  // Scales follow the data, and come from memory as it does.
  auto takeShard = [&] {
    const std::byte *data = std::as_bytes(WeightPool::get().take(bytes)).data();
    return Shard{data, data + encoding.getCodes().getByteSize()};
  };
  std::vector<float> input(gemm.m * gemm.k, 0.75F), result(gemm.m * gemm.n);
  Shard shard = takeShard();
  gemm.weight = {&shard, rows, columns, format.element,
                 *MatrixScales::get(encoding, /*isStack=*/false)};
  gemm.output = gemm.compute;
  gemm.input = input.data();
  gemm.result = result.data();
  AlignedMemory scratch = allocateAligned(getScratchBytes(isa, gemm, parts));

  for ([[maybe_unused]] auto iteration : state) {
    if (use == Use::Layer)
      shard = takeShard();
#pragma omp parallel num_threads(parts)
    {
#pragma omp for schedule(static)
      for (int part = 0; part < parts; ++part)
        packInput(isa, gemm, scratch.get(), part, parts);
#pragma omp for schedule(static) nowait
      for (int part = 0; part < parts; ++part)
        multiply(isa, gemm, scratch.get(), part, parts);
    }
  }
  state.SetBytesProcessed(state.iterations() * bytes);
  state.counters["flops"] = {2.0 * gemm.m * gemm.n * gemm.k,
                             benchmark::Counter::kIsIterationInvariantRate};
}

/// Gives names such as `layer/avx2/fp8_e4m3:channel/bf16/nk/16x4096x4096`.
void addGemm(Isa isa, const Gemm &gemm, Format format, Use use) {
  std::string name = use == Use::Layer ? "layer/" : "attention/";
  name.append(getName(isa)).append("/" + format.getName() + "/");
  name.append(getName(gemm.compute)).append("/");
  name += gemm.contractionAxis == 1 ? "nk/" : "kn/";
  name += std::to_string(gemm.m) + "x" + std::to_string(gemm.n) + "x" +
          std::to_string(gemm.k);
  benchmark::RegisterBenchmark(name.c_str(), timeGemm, isa, gemm, format, use)
      ->UseRealTime()
      ->Unit(benchmark::kMillisecond);
}

void addLayers(Isa isa, Format format, DType compute) {
  for (int64_t axis : {1, 0})
    for (int64_t rows : {1, 4, 16, 512})
      addGemm(isa,
              {.m = rows,
               .n = 4096,
               .k = 4096,
               .contractionAxis = axis,
               .compute = compute},
              format, Use::Layer);
}

/// One head of 64 features over 128 tokens: QK^T, then PV.
void addAttention(Isa isa, DType compute) {
  addGemm(isa, {.m = 128, .n = 128, .k = 64, .compute = compute}, {},
          Use::Attention);
  addGemm(
      isa,
      {.m = 128, .n = 64, .k = 128, .contractionAxis = 0, .compute = compute},
      {}, Use::Attention);
}

void addGemms() {
  for (Isa isa : getSupportedIsas()) {
    for (const char *name : {"fp8_e4m3:channel", "fp8_e4m3:block", "mxfp8"})
      addLayers(isa, *Format::parse(name), DType::BF16);
    for (DType type : {DType::BF16, DType::F32}) {
      addLayers(isa, {type}, type);
      addAttention(isa, type);
    }
  }
}

} // namespace
} // namespace diecast::bench

int main(int argc, char **argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv))
    return 1;
  diecast::bench::addGemms();
  benchmark::AddCustomContext(
      "isa", std::string(getName(diecast::cpu::getSupportedIsas().back())));
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return 0;
}
