// What libFuzzer calls, and how a fuzzer reports a broken promise.

#ifndef DIECAST_TEST_FUZZ_FUZZER_H
#define DIECAST_TEST_FUZZ_FUZZER_H

#include <cstdint>
#include <cstdio>
#include <cstdlib>

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer chose the name.
extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size);

namespace diecast {

/// Ends the process unless `holds`, so that libFuzzer keeps the input.
inline void require(bool holds, const char *promise) {
  if (holds)
    return;
  (void)std::fprintf(stderr, "expected that %s\n", promise);
  std::abort();
}

} // namespace diecast

#endif // DIECAST_TEST_FUZZ_FUZZER_H
