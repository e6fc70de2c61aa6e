// The ring of stages in a Hopper GEMM, and the warpgroup that fills it.

#ifndef DIECAST_CONVERSION_TOGPU_NVIDIA_PRODUCER_H
#define DIECAST_CONVERSION_TOGPU_NVIDIA_PRODUCER_H

#include "ToGPU/Gemm/Block.h"
#include "ToGPU/NVIDIA/Hopper.h"

namespace diecast::emit {

/// The stages, with a barrier for each that says when it is full, and one that
/// says when it is empty again.
struct Ring {
  Ring(Kernel &e, const Tiling &tiling)
      : e(e), tiling(tiling),
        shared(e.allocateShared(tiling.workBytes +
                                2 * tiling.stages * Barriers::bytesEach)),
        full(e, e.advance(shared, tiling.workBytes), tiling.stages),
        empty(e,
              e.advance(shared,
                        tiling.workBytes + tiling.stages * Barriers::bytesEach),
              tiling.stages) {}

  mlir::Value getInput(Int turn) const {
    return e.advance(shared, turn % tiling.stages * tiling.getStageBytes());
  }
  mlir::Value getWeight(Int turn, int64_t part) const {
    return e.advance(getInput(turn),
                     tiling.input.getSize() + part * tiling.weight.getSize());
  }

  Kernel &e;
  const Tiling &tiling;
  mlir::Value shared;
  Barriers full;
  Barriers empty;
};

/// Fills a stage for each of the block's K tiles. TMA needs rows at multiples
/// of 16 bytes, and a tile from a single shard. The group's threads copy all
/// other tiles, to the same layout.
void emitProducer(const GemmBlock &block, const Ring &ring,
                  const ThreadGroup &threads);

} // namespace diecast::emit

#endif // DIECAST_CONVERSION_TOGPU_NVIDIA_PRODUCER_H
