// Reshapes and transposes attention's operands to the axes that its step has.

#ifndef DIECAST_LIB_DIALECT_TRANSFORMS_SCHEDULE_ARRANGEATTENTION_H
#define DIECAST_LIB_DIALECT_TRANSFORMS_SCHEDULE_ARRANGEATTENTION_H

#include "Schedule/LabelledTensor.h"
#include "diecast/Dialect/Analysis/Softmax.h"

namespace diecast {

struct AttentionOperands {
  LabelledTensor query, key, value, mask, destination;
};

/// The one op that reads `value`, if it is a view.
mlir::Operation *getOnlyView(mlir::Value value);

/// For attention whose axes are merged, split or in any order. Gives `create`
/// the step's operands, and unless it returns null, replaces the result of the
/// product that reads `probabilities`. Otherwise it leaves only unused ops.
void arrangeAttention(
    mlir::OpOperand &probabilities, const MaskedSoftmax &softmax,
    llvm::function_ref<mlir::Value(const AttentionOperands &)> create);

} // namespace diecast

#endif // DIECAST_LIB_DIALECT_TRANSFORMS_SCHEDULE_ARRANGEATTENTION_H
