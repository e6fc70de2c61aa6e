// One fused GEMM that runs on its caller's pointers and stream.

#ifndef DIECAST_RUNTIME_LONEGEMM_H
#define DIECAST_RUNTIME_LONEGEMM_H

#include "diecast/Artifact/Artifact.h"
#include "diecast/Numerics/LinearShape.h"
#include "diecast/Numerics/ShardLayout.h"
#include "diecast/Numerics/Tensor.h"

#include <memory>

namespace diecast {

/// Members throw Error. Several threads may call them at once.
class LoneGemm {
public:
  struct Operands {
    int64_t rows = 0;
    const void *input = nullptr;
    const void *packed = nullptr;
    const void *bias = nullptr;
    void *output = nullptr;
  };

  /// On the CPU. With 0 `threads` it uses the cores that this process may.
  LoneGemm(const LinearShape &shape, int64_t threads);
  /// On the GPU of this thread's context. `artifact` is from compileLinear.
  LoneGemm(const LinearShape &shape, Artifact artifact, bool simulate);
  ~LoneGemm();

  int64_t getPackedBytes() const { return slot.offsets.back(); }

  /// Each of the two may be on the host or on the GPU. Returns the warnings.
  std::vector<std::string> pack(const TensorView &weight, void *packed,
                                void *stream) const;

  void launch(const Operands &operands, void *stream) const;

private:
  class Gpu;

  void check(const Operands &operands) const;

  LinearShape shape;
  ShardLayout::Slot slot;
  int64_t threads = 0;
  std::unique_ptr<Gpu> gpu;
};

} // namespace diecast

#endif // DIECAST_RUNTIME_LONEGEMM_H
