// What the runtime's own kernels, which are written in C++, have in common.
//
// The host and the kernels both include this, so it uses no standard library.

#ifndef DIECAST_LIB_RUNTIME_CUDA_OWNKERNELABI_H
#define DIECAST_LIB_RUNTIME_CUDA_OWNKERNELABI_H

#include "diecast/Numerics/ValueCodec.h"

namespace diecast {

constexpr int64_t threadsPerBlock = 256;

#ifdef __NVPTX__

#define DIECAST_KERNEL extern "C" [[clang::nvptx_kernel, gnu::flatten]] void

inline int64_t getThread() {
  return int64_t(__nvvm_read_ptx_sreg_ctaid_x()) * threadsPerBlock +
         __nvvm_read_ptx_sreg_tid_x();
}

inline int64_t getNumThreads() {
  return int64_t(__nvvm_read_ptx_sreg_nctaid_x()) * threadsPerBlock;
}

// A GPU's arithmetic gives one NaN for all, where the host's keeps the sign and
// the payload. So NaNs go around it.
inline bool isNan(float value) {
  return getMagnitudeBits(value) > int32_t(infinityBits);
}

inline float loadFloat(DType element, const void *data, int64_t position) {
  if (element == DType::E8M0)
    return decodeE8M0(static_cast<const uint8_t *>(data)[position]);
  return withBitPatterns(element, [&]<typename Bits>(Bits) {
    return Bits::decode(
        static_cast<const typename Bits::Code *>(data)[position]);
  });
}

#endif

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_CUDA_OWNKERNELABI_H
