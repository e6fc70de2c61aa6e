// Which instructions this processor runs.

#include "CPU/Processor.h"

#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

#include <sys/utsname.h>

namespace diecast {

static bool hasFeature([[maybe_unused]] std::string_view name) {
#ifdef __x86_64__
  // The builtin takes only literals.
#define FEATURE(literal) (name == (literal) && __builtin_cpu_supports(literal))
  return FEATURE("sse2") || FEATURE("sse4.2") || FEATURE("avx") ||
         FEATURE("avx2") || FEATURE("fma") || FEATURE("f16c") ||
         FEATURE("bmi") || FEATURE("bmi2") || FEATURE("avx512f") ||
         FEATURE("avx512bw") || FEATURE("avx512dq") || FEATURE("avx512vl") ||
         FEATURE("avx512bf16");
#undef FEATURE
#else
  return false;
#endif
}

void checkProcessor(const schedule::Schedule &schedule) {
  if (schedule.kernels.empty())
    return;
  const char *remedy = "; compile the model on this machine";
  utsname host{};
  uname(&host);
  if (schedule.architecture != host.machine)
    throw Error(concat("the artifact's code is for '", schedule.architecture,
                       "', and this machine is '", host.machine, "'", remedy));
  for (const std::string &feature : schedule.features)
    if (!hasFeature(feature))
      throw Error(concat("the artifact's code needs '", feature,
                         "', which this processor lacks", remedy));
}

cpu::Isa chooseIsa() {
  std::vector<cpu::Isa> supported = cpu::getSupportedIsas();
  const char *wanted = std::getenv("DIECAST_ISA");
  if (!wanted || !*wanted)
    return supported.back();
  std::vector<std::string> names;
  for (cpu::Isa isa : supported)
    if (names.emplace_back(cpu::getName(isa)) == wanted)
      return isa;
  throw Error(concat("expected DIECAST_ISA to be an instruction set that this "
                     "processor runs (",
                     printNames(names), "), found '", wanted, "'"));
}

} // namespace diecast
