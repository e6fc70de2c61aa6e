// The heads that a GPU's attention kernels take.

#ifndef DIECAST_DIALECT_ANALYSIS_ATTENTIONDEPTHS_H
#define DIECAST_DIALECT_ANALYSIS_ATTENTIONDEPTHS_H

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Value.h"

namespace diecast {

/// A warp keeps whole rows of the result in registers.
inline constexpr int64_t deepestGpuHead = 256;

struct AttentionDepths {
  int64_t key;
  int64_t value;
};

/// The depths of these operands of `diecast.attention`, if both are static and
/// from 1 to `deepestGpuHead`.
inline std::optional<AttentionDepths> findGpuDepths(mlir::Value query,
                                                    mlir::Value key,
                                                    mlir::Value value,
                                                    mlir::Value result) {
  auto getDepth = [](mlir::Value tensor) {
    return mlir::cast<mlir::ShapedType>(tensor.getType()).getShape().back();
  };
  // A dynamic extent is negative, so either tensor can give the static one.
  AttentionDepths depths{std::max(getDepth(query), getDepth(key)),
                         std::max(getDepth(value), getDepth(result))};
  if (std::min(depths.key, depths.value) < 1 ||
      std::max(depths.key, depths.value) > deepestGpuHead)
    return std::nullopt;
  return depths;
}

} // namespace diecast

#endif // DIECAST_DIALECT_ANALYSIS_ATTENTIONDEPTHS_H
