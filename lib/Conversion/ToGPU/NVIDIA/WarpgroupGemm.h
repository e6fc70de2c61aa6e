// The Hopper GEMM: one warpgroup copies by TMA, and others multiply by wgmma.

#ifndef DIECAST_CONVERSION_TOGPU_NVIDIA_WARPGROUPGEMM_H
#define DIECAST_CONVERSION_TOGPU_NVIDIA_WARPGROUPGEMM_H

#include "ToGPU/Gemm/Gemm.h"

namespace diecast::emit {

/// Fills the body of a kernel.
void emitWarpgroupGemm(Kernel &kernel, const Gemm &gemm, const Tiling &tiling);

} // namespace diecast::emit

#endif // DIECAST_CONVERSION_TOGPU_NVIDIA_WARPGROUPGEMM_H
