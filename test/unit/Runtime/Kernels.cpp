// Kernels written by hand to the ABI of generated code.

#include <unistd.h>

#include <cmath>
#include <csignal>
#include <cstdint>

/// result = tanh(gain * input). Fails for a gain that is not positive.
extern "C" int32_t squash(void *const *buffers, const int64_t *sizes,
                          int64_t part, int64_t parts) {
  const auto *input = static_cast<const float *>(buffers[0]);
  float gain = *static_cast<const float *>(buffers[1]);
  auto *result = static_cast<float *>(buffers[2]);
  for (int64_t i = part; i < sizes[0]; i += parts)
    result[i] = tanhf(gain * input[i]);
  return gain > 0 ? 0 : 1;
}

/// result = tanh(a) * b + c. Fails where c is NaN.
extern "C" int32_t gate(void *const *buffers, const int64_t *sizes,
                        int64_t part, int64_t parts) {
  const auto *a = static_cast<const float *>(buffers[0]);
  const auto *b = static_cast<const float *>(buffers[1]);
  const auto *c = static_cast<const float *>(buffers[2]);
  for (int64_t i = part; i < sizes[3]; i += parts) {
    if (std::isnan(c[i]))
      return 1;
    static_cast<float *>(buffers[3])[i] = tanhf(a[i]) * b[i] + c[i];
  }
  return 0;
}

/// As its input is 1, 2 or 3: fails, kills the process or never returns.
extern "C" int32_t fate(void *const *buffers, const int64_t *, int64_t,
                        int64_t) {
  int64_t chosen = *static_cast<const int64_t *>(buffers[0]);
  if (chosen == 2)
    kill(getpid(), SIGKILL);
  if (chosen == 3)
    pause();
  return chosen != 0;
}
