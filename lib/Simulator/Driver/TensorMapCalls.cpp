// Encodes tensor maps, under the constraints that cuda.h states.

#include "Driver/Machine.h"

#include <algorithm>
#include <cstring>

using namespace diecast::simulator;

static void requireSimulated(bool isSimulated, const char *feature) {
  require(isSimulated, CUDA_ERROR_NOT_SUPPORTED, "a tensor map with ", feature,
          " is not simulated");
}

static uint8_t getElementBytes(CUtensorMapDataType type) {
  switch (type) {
  case CU_TENSOR_MAP_DATA_TYPE_UINT8:
    return 1;
  case CU_TENSOR_MAP_DATA_TYPE_UINT16:
  case CU_TENSOR_MAP_DATA_TYPE_FLOAT16:
  case CU_TENSOR_MAP_DATA_TYPE_BFLOAT16:
    return 2;
  case CU_TENSOR_MAP_DATA_TYPE_UINT32:
  case CU_TENSOR_MAP_DATA_TYPE_INT32:
  case CU_TENSOR_MAP_DATA_TYPE_FLOAT32:
    return 4;
  case CU_TENSOR_MAP_DATA_TYPE_UINT64:
  case CU_TENSOR_MAP_DATA_TYPE_INT64:
  case CU_TENSOR_MAP_DATA_TYPE_FLOAT64:
    return 8;
  default:
    throw Refusal(CUDA_ERROR_NOT_SUPPORTED,
                  join("tensor map data type ", type, " is not simulated"));
  }
}

static void checkSize(const char *noun, size_t axis, uint64_t size,
                      uint64_t most) {
  requireValue(1 <= size && size <= most, "expected ", noun, " of 1 to ", most,
               " in dimension ", axis, ", found ", size);
}

static void checkStride(const TensorMap &map, size_t axis) {
  uint64_t stride = map.strides[axis];
  requireValue(stride % 16 == 0 && stride < uint64_t(1) << 40,
               "expected a stride that is a multiple of 16 below 2^40 in ",
               "dimension ", axis, ", found ", stride);
  requireValue(stride / map.strides[axis - 1] >= map.extents[axis - 1],
               "expected the stride of dimension ", axis,
               " to span the dimension before it, found ", stride);
}

CUresult cuTensorMapEncodeTiled(
    CUtensorMap *result, CUtensorMapDataType type, cuuint32_t rank,
    void *address, const cuuint64_t *extents, const cuuint64_t *strides,
    const cuuint32_t *box, const cuuint32_t *steps,
    CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
    CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  return call(__func__, [&](Machine &machine) {
    machine.getCurrent();
    machine.counters.count(&Counters::Calls::tensorMaps);
    require(machine.chip.hasTensorMaps, CUDA_ERROR_NOT_SUPPORTED,
            "expected sm_90 or later, found sm_", machine.chip.capability);
    requireValue(result && reinterpret_cast<uint64_t>(result) % 64 == 0,
                 "expected a CUtensorMap aligned to 64 bytes");
    requireValue(1 <= rank && rank <= 5, "expected a rank of 1 to 5, found ",
                 rank);
    requireValue(extents && box && steps && (strides || rank == 1),
                 "expected an array, found null");
    requireValue(unsigned(swizzle) <= CU_TENSOR_MAP_SWIZZLE_128B,
                 "expected a swizzle that sm_90 has, found ", swizzle);
    requireValue(unsigned(promotion) <= CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
                 "unknown L2 promotion ", promotion);
    requireSimulated(interleave == CU_TENSOR_MAP_INTERLEAVE_NONE,
                     "interleaving");
    requireSimulated(fill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE, "NaN fill");

    TensorMap map{.rank = uint8_t(rank),
                  .elementBytes = getElementBytes(type),
                  .swizzleBytes = uint8_t(swizzle ? 16 << swizzle : 0),
                  .address = reinterpret_cast<uint64_t>(address)};
    requireValue(map.address && map.address % 16 == 0,
                 "expected an address aligned to 16 bytes, found ", address);
    for (size_t axis = 0; axis < rank; ++axis) {
      checkSize("an extent", axis, extents[axis], uint64_t(1) << 32);
      checkSize("a box", axis, box[axis], 256);
      checkSize("an element stride", axis, steps[axis], 8);
      requireSimulated(axis == 0 || steps[axis] == 1, "element strides");
      map.extents[axis] = extents[axis];
      map.box[axis] = box[axis];
      map.strides[axis] = axis ? strides[axis - 1] : map.elementBytes;
      if (axis)
        checkStride(map, axis);
    }

    uint64_t rowBytes = box[0] * map.elementBytes;
    requireValue(rowBytes % 16 == 0, "expected a box whose rows are a ",
                 "multiple of 16 bytes, found ", rowBytes);
    requireValue(!swizzle || rowBytes <= map.swizzleBytes,
                 "expected a box whose rows fit the swizzle's ",
                 int(map.swizzleBytes), " bytes, found ", rowBytes);
    // CUtensorMap itself claims more alignment than the call asks for.
    std::memset(static_cast<void *>(result), 0, sizeof *result);
    std::memcpy(static_cast<void *>(result), &map, sizeof map);
  });
}
