// Kernels written by hand to the ABI of generated code.

#include <cmath>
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
