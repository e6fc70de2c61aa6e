// Chooses an instruction set's microkernels and hands them to the driver.

#include "diecast/Kernels/Gemm.h"

#include "diecast/Kernels/Plan.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace diecast::cpu {

std::string_view getName(Isa isa) {
  constexpr std::array names{"portable", "avx2", "avx512bf16"};
  return names[static_cast<size_t>(isa)];
}

std::vector<Isa> getSupportedIsas() {
  std::vector<Isa> isas{Isa::Portable};
#ifdef __x86_64__
  // The builtin also checks that the system saves the wide registers, but
  // whether it knows F16C depends on the runtime library that is linked.
  __builtin_cpu_init();
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  bool hasF16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
  if (!hasF16c || !__builtin_cpu_supports("avx2") ||
      !__builtin_cpu_supports("fma"))
    return isas;
  isas.push_back(Isa::Avx2);
  if (__builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512vbmi") &&
      __builtin_cpu_supports("avx512bf16"))
    isas.push_back(Isa::Avx512Bf16);
#endif
  return isas;
}

const Backend &getBackend([[maybe_unused]] Isa isa) {
#ifdef __x86_64__
  if (isa == Isa::Avx2)
    return avx2Backend;
  if (isa == Isa::Avx512Bf16)
    return avx512Bf16Backend;
#endif
  return portableBackend;
}

int64_t getScratchBytes(Isa isa, const Gemm &gemm, int64_t parts) {
  return Plan(getBackend(isa), gemm, parts).getScratchBytes();
}

void packInput(Isa isa, const Gemm &gemm, void *scratch, int64_t part,
               int64_t parts) {
  packInput(Plan(getBackend(isa), gemm, parts), scratch, part);
}

void multiply(Isa isa, const Gemm &gemm, void *scratch, int64_t part,
              int64_t parts) {
  multiply(Plan(getBackend(isa), gemm, parts), scratch, part);
}

} // namespace diecast::cpu
