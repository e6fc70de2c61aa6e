// Encodes each tensor map once, and uploads each table once.

#include "CUDA/Tables.h"

#include "diecast/Support/Arithmetic.h"

namespace diecast::cuda {

/// The memory holds the tables of this many runs that have none in common.
constexpr int64_t runsHeld = 8;

/// A caller whose tensors move at every call would add maps without end.
constexpr size_t mostMaps = 1 << 16;

CUdeviceptr Tables::addBytes(std::string contents) {
  auto [table, isNew] = offsets.try_emplace(
      std::move(contents), roundUp(std::ssize(image), sizeof(CUtensorMap)));
  if (isNew) {
    image.resize(table->second);
    image += table->first;
  }
  return memory.get() + table->second;
}

CUtensorMap encodeMap(const Driver &driver, const schedule::Box &box,
                      CUdeviceptr data, int64_t bytes) {
  CUtensorMap map{};
  if (box.rows == 0 || bytes < box.pitch)
    return map;
  cuuint64_t extents[] = {cuuint64_t(box.pitch), cuuint64_t(bytes / box.pitch)};
  cuuint64_t pitch = box.pitch;
  cuuint32_t boxExtents[] = {cuuint32_t(box.bytes), cuuint32_t(box.rows)};
  cuuint32_t elementStrides[] = {1, 1};
  driver.check(driver.cuTensorMapEncodeTiled(
                   &map, CU_TENSOR_MAP_DATA_TYPE_UINT8, /*tensorRank=*/2,
                   std::bit_cast<void *>(data), extents, &pitch, boxExtents,
                   elementStrides, CU_TENSOR_MAP_INTERLEAVE_NONE,
                   box.bytes == 128 ? CU_TENSOR_MAP_SWIZZLE_128B
                                    : CU_TENSOR_MAP_SWIZZLE_64B,
                   CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                   CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
               "encode a tensor map");
  return map;
}

CUtensorMap Tables::getMap(const schedule::Box &box, CUdeviceptr data,
                           int64_t bytes) {
  if (box.rows == 0)
    return {};
  std::array key{int64_t(data), bytes, box.rows, box.bytes, box.pitch};
  if (auto known = maps.find(key); known != maps.end())
    return known->second;
  CUtensorMap map = encodeMap(driver, box, data, bytes);
  if (maps.size() == mostMaps)
    maps.clear();
  return maps[key] = map;
}

bool Tables::upload(CUstream stream) {
  int64_t bytes = std::ssize(image);
  if (bytes > memory.getSize()) {
    // Otherwise some are earlier runs' tables, and dropping those may do.
    bool areOfOneRun = uploadedBytes == 0;
    clear();
    if (areOfOneRun)
      memory.reserve(runsHeld * bytes);
    return false;
  }
  // The stream puts this after the runs that read what it overwrites, and the
  // driver has read pageable memory by the time that it returns.
  if (bytes > uploadedBytes)
    driver.check(driver.cuMemcpyHtoDAsync(memory.get() + uploadedBytes,
                                          image.data() + uploadedBytes,
                                          bytes - uploadedBytes, stream),
                 "copy to the GPU");
  uploadedBytes = bytes;
  return true;
}

void Tables::clear() {
  image.clear();
  offsets.clear();
  uploadedBytes = 0;
}

} // namespace diecast::cuda
