// What this process may use of its host.

#include "Runtime/Machine.h"

#include "diecast/Support/Arithmetic.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

#include <omp.h>
#include <sched.h>
#include <sys/utsname.h>

#include <fstream>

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

std::vector<int64_t> getAllowedCores() {
  std::vector<int64_t> cores(CPU_SETSIZE, 1);
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof(set), &set) == 0)
    for (size_t core = 0; core < cores.size(); ++core)
      cores[core] = CPU_ISSET(core, &set) != 0;
  return cores;
}

/// A container may see every core, and yet be given the time of only a few.
static std::optional<int64_t> getCoreQuota() {
  int64_t quota = 0, period = 0;
  std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period;
  if (quota <= 0 || period <= 0)
    return std::nullopt;
  return divideUp(quota, period);
}

int64_t countThreads(const std::vector<int64_t> &users, int64_t processes) {
  std::vector<int64_t> allowed = getAllowedCores();
  // The head start keeps three thirds from adding up to less than one.
  double share = 1e-6;
  for (size_t core = 0; core < allowed.size(); ++core)
    if (allowed[core] && users[core])
      share += 1.0 / users[core];
  int64_t threads = std::min<int64_t>(int64_t(share), omp_get_max_threads());
  if (std::optional<int64_t> quota = getCoreQuota())
    threads = std::min(threads, *quota / processes);
  return std::max<int64_t>(threads, 1);
}

} // namespace diecast
