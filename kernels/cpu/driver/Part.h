// One part of a GEMM, and the steps that compute a block of it.

#ifndef DIECAST_KERNELS_CPU_DRIVER_PART_H
#define DIECAST_KERNELS_CPU_DRIVER_PART_H

#include "diecast/Kernels/Plan.h"
#include "driver/Window.h"

namespace diecast::cpu {

struct Part {
  Part(const Plan &plan, void *scratch, void *workspace, Block extent)
      : plan(plan), scratch(scratch), extent(extent),
        workspace(plan.getWorkspace(workspace)), weight(plan.gemm, plan.tiles) {
  }

  const Plan &plan;
  /// It starts with the packed input.
  void *scratch;
  Block extent;
  Workspace workspace;
  Window weight;

  Sums getSums() const { return {workspace.sums, plan.sumStride}; }

  /// Writes the scale of each of `channels` at `position` of the contraction.
  void readScales(Range channels, int64_t position, float *scales) const;
  /// Puts the scales of `channels` over `spans` in the workspace, if they vary
  /// along the contraction.
  StepScales readStepScales(Range channels, Range spans) const;
};

/// Computes all of the part's extent.
void multiply(const Part &part);

/// Computes a block that is no larger than the plan's. If `piece` is given, the
/// block is stored densely there, and not in the result.
void multiply(const Part &part, const Block &block, std::byte *piece);

/// Adds a block's products over `spans` of the contraction to the sums,
/// widening the weight in registers.
void sumByStreaming(const Part &part, const Block &block, Range spans);

/// Sets the sums to those products, one decoded panel at a time.
void sumByPanels(const Part &part, const Block &block, Range spans);

} // namespace diecast::cpu

#endif // DIECAST_KERNELS_CPU_DRIVER_PART_H
