// The results that are gradients, and the ops that only they need.

#ifndef DIECAST_DIALECT_ANALYSIS_GRADIENTS_H
#define DIECAST_DIALECT_ANALYSIS_GRADIENTS_H

#include "diecast/Dialect/Analysis/Program.h"

namespace diecast {

/// The operand of the entry function's return for each parameter that has a
/// gradient, by the parameter's name.
using Gradients = llvm::MapVector<mlir::StringAttr, mlir::OpOperand *>;
Gradients getGradients(mlir::func::FuncOp entry);

/// Fails with an error unless each gradient fits a parameter, which has no
/// other. One that names an alias then gets the parameter's own name.
mlir::LogicalResult checkGradients(mlir::func::FuncOp entry);

/// Removes the gradients of frozen parameters, and the ops that computed them.
void dropFrozenGradients(mlir::func::FuncOp entry,
                         llvm::ArrayRef<Parameter> parameters);

/// Tells the two passes of a training step apart, by what each op is needed
/// for.
class Phases {
public:
  explicit Phases(mlir::func::FuncOp entry);

  /// Whether the function has gradients, and no other result needs `op`.
  bool isBackward(mlir::Operation *op) const {
    return trains && !forward.contains(getTopLevelOp(op));
  }

  /// Whether `op` comes after every forward op.
  bool followsForward(mlir::Operation *op) const {
    return lastForward && lastForward->isBeforeInBlock(getTopLevelOp(op));
  }

private:
  bool trains = false;
  llvm::SetVector<mlir::Operation *> forward;
  mlir::Operation *lastForward = nullptr;
};

} // namespace diecast

#endif // DIECAST_DIALECT_ANALYSIS_GRADIENTS_H
