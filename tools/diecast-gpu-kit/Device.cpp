// Asks the driver which GPUs there are.

#include "Commands.h"
#include "Library.h"
#include "diecast/Support/Text.h"

#include <cuda.h>

#include <iostream>

#define DIECAST_CALL(function, ...)                                            \
  check(findFunction<decltype(function)>("libcuda.so.1",                       \
                                         #function)(__VA_ARGS__))

namespace diecast::kit {

static void check(CUresult result) {
  if (result != CUDA_SUCCESS)
    throw Error(concat("found no GPU to use: CUDA error ", int(result)));
}

void describeDevice() {
  int count = 0, major = 0, minor = 0;
  CUdevice device = 0;
  char name[256] = "";
  DIECAST_CALL(cuInit, 0);
  DIECAST_CALL(cuDeviceGetCount, &count);
  DIECAST_CALL(cuDeviceGet, &device, 0);
  DIECAST_CALL(cuDeviceGetName, name, sizeof name - 1, device);
  DIECAST_CALL(cuDeviceGetAttribute, &major,
               CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
  DIECAST_CALL(cuDeviceGetAttribute, &minor,
               CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
  std::cout << 10 * major + minor << ' ' << count << ' ' << name << '\n';
}

} // namespace diecast::kit
