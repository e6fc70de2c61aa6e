// An operand of attention, as passes follow it through views.

#ifndef DIECAST_LIB_DIALECT_TRANSFORMS_SCHEDULE_LABELLEDTENSOR_H
#define DIECAST_LIB_DIALECT_TRANSFORMS_SCHEDULE_LABELLEDTENSOR_H

#include "mlir/IR/Value.h"

namespace diecast {

/// A tensor with a letter for each axis, as in `diecast.attention`.
struct LabelledTensor {
  mlir::Value value;
  std::string layout;
  /// How many neighbouring heads of queries share each of its heads.
  int64_t group = 1;
};

} // namespace diecast

#endif // DIECAST_LIB_DIALECT_TRANSFORMS_SCHEDULE_LABELLEDTENSOR_H
