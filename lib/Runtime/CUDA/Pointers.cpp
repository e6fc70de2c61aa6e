// Finds where the caller's memory lies.

#include "CUDA/Pointers.h"

#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

namespace diecast::cuda {

Location locate(const Driver &driver, const void *data) {
  if (!data)
    return {};
  CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                      CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  int type = 0, ordinal = 0;
  void *values[] = {&type, &ordinal};
  driver.check(driver.cuPointerGetAttributes(2, attributes, values,
                                             std::bit_cast<CUdeviceptr>(data)),
               "find where a tensor lies");
  return {type == CU_MEMORYTYPE_DEVICE ? Place::Device
          : type == CU_MEMORYTYPE_HOST ? Place::Pinned
                                       : Place::Pageable,
          ordinal};
}

Place findPlace(const Device &device, const std::string &name,
                const void *data) {
  auto [place, ordinal] = locate(device.driver, data);
  if (place == Place::Device && ordinal != device.getOrdinal())
    refuseOtherGpu(device, name, ordinal);
  return place;
}

void refuseOtherGpu(const Device &device, const std::string &name,
                    int ordinal) {
  throw Error(concat("'", name, "' is on GPU ", ordinal,
                     ", but the model is on GPU ", device.getOrdinal(),
                     "; move it, or open the model on that GPU"));
}

} // namespace diecast::cuda
