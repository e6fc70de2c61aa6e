// Plants faults between the runtime and the simulator, for tests.
//
//   PLANT_FROM, PLANT_TO  a regular expression and its replacement, applied to
//                         each line of PTX when it is loaded
//   PLANT_KERNEL          limits that to kernels whose name this is found in
//   PLANT_IGNORE          a call that does nothing and succeeds
//
// If a fault that was asked for is never planted, the exit status is 97.

#include <cuda.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <dlfcn.h>
#include <regex>
#include <sstream>
#include <string>

static std::atomic<bool> hasReplaced, hasIgnored;

static std::string getSetting(const char *name) {
  const char *value = std::getenv(name);
  return value ? value : "";
}

[[noreturn]] static void fail(const char *setting, const char *problem) {
  std::fprintf(stderr, "error: %s='%s' %s\n", setting,
               getSetting(setting).c_str(), problem);
  std::_Exit(97);
}

[[gnu::destructor]] static void checkPlanted() {
  if (!getSetting("PLANT_FROM").empty() && !hasReplaced)
    fail("PLANT_FROM", "matched no line of PTX");
  if (!getSetting("PLANT_IGNORE").empty() && !hasIgnored)
    fail("PLANT_IGNORE", "was never called, or cannot be ignored");
}

static void *findReal(const char *name) {
  return dlsym(dlopen(DIECAST_SIMULATOR, RTLD_NOW | RTLD_NOLOAD), name);
}

static std::regex readPattern(const char *setting) {
  try {
    return std::regex(getSetting(setting));
  } catch (const std::regex_error &) {
    fail(setting, "is no regular expression");
  }
}

static std::string plant(const char *ptx) {
  std::regex from = readPattern("PLANT_FROM");
  std::regex kernel = readPattern("PLANT_KERNEL");
  std::regex entry(R"(\.(?:entry|func)\s+([\w$]*))");
  std::string to = getSetting("PLANT_TO"), result;
  bool isChosen = getSetting("PLANT_KERNEL").empty();
  std::istringstream lines(ptx);
  for (std::string line; std::getline(lines, line);) {
    if (std::smatch match; std::regex_search(line, match, entry))
      isChosen = std::regex_search(match.str(1), kernel);
    if (isChosen && std::regex_search(line, from)) {
      line = std::regex_replace(line, from, to);
      hasReplaced = true;
    }
    result += line + '\n';
  }
  return result;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  auto *load =
      reinterpret_cast<decltype(&cuModuleLoadData)>(findReal(__func__));
  const char *text = static_cast<const char *>(image);
  if (getSetting("PLANT_FROM").empty() ||
      std::string_view(text).starts_with("\177ELF"))
    return load(module, image);
  return load(module, plant(text).c_str());
}

static int ignore() {
  hasIgnored = true;
  return 0;
}

static void *resolve(const char *name, const char *symbol) {
  std::string ignored = getSetting("PLANT_IGNORE");
  return ignored == name || ignored == symbol ? reinterpret_cast<void *>(ignore)
                                              : findReal(symbol);
}

// The loader asks the resolver what the symbol stands for, so no signature is
// repeated here. cuda.h's macros turn a name into its symbol.
// NOLINTBEGIN(bugprone-macro-parentheses): it makes declarations.
#define DIECAST_QUOTE(symbol) #symbol
#define DIECAST_IGNORABLE(name)                                                \
  extern "C" void *resolve##name() {                                           \
    return resolve(#name, DIECAST_QUOTE(name));                                \
  }                                                                            \
  [[gnu::ifunc("resolve" #name)]] void shim##name() asm(DIECAST_QUOTE(name))
// NOLINTEND(bugprone-macro-parentheses)

DIECAST_IGNORABLE(cuCtxEnablePeerAccess);
DIECAST_IGNORABLE(cuEventRecord);
DIECAST_IGNORABLE(cuFuncSetAttribute);
DIECAST_IGNORABLE(cuLaunchKernel);
DIECAST_IGNORABLE(cuMemcpyDtoDAsync);
DIECAST_IGNORABLE(cuMemcpyHtoDAsync);
DIECAST_IGNORABLE(cuMemcpyPeerAsync);
DIECAST_IGNORABLE(cuStreamSynchronize);
DIECAST_IGNORABLE(cuStreamWaitEvent);
DIECAST_IGNORABLE(cuStreamWriteValue32);
DIECAST_IGNORABLE(ncclAllGather);
