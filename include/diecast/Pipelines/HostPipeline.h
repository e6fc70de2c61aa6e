// The pipeline for a host compiler, which lowers only what is Diecast's.

#ifndef DIECAST_PIPELINES_HOSTPIPELINE_H
#define DIECAST_PIPELINES_HOSTPIPELINE_H

#include "diecast/Pipelines/Pipelines.h"

namespace diecast {

struct HostOptions {
  /// With several ranks, "direct" or "collective".
  std::string gather = "direct";
  /// The `shard.grid` of the collectives.
  std::string grid = "ranks";
  /// Also runs upstream's bufferisation and deallocation. They come before the
  /// lowering, since the deallocation refuses `gpu.launch_func`.
  bool bufferize = false;
};

/// From a front end's IR to upstream dialects, in which fused products are
/// launches of GPU kernels or calls of the CPU's. Other ops stay as they are.
void buildHostPipeline(mlir::OpPassManager &passes,
                       const PipelineOptions &options,
                       const HostOptions &host = {});

/// Gives it its command-line name. `registerPasses` calls this.
void registerHostPipeline();

} // namespace diecast

#endif // DIECAST_PIPELINES_HOSTPIPELINE_H
