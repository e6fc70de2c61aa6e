// A policy's view of the IR, and the way back from its decisions.

#ifndef DIECAST_LIB_DIALECT_TRANSFORMS_POLICY_DESCRIPTION_H
#define DIECAST_LIB_DIALECT_TRANSFORMS_POLICY_DESCRIPTION_H

#include "diecast/Dialect/Analysis/Backward.h"
#include "diecast/Policy/Resolve.h"

namespace diecast {

/// Entry functions as one model, with the IR behind each item of its lists.
struct Description {
  struct Entry {
    mlir::func::FuncOp function;
    std::vector<Parameter> parameters;
    /// The model lists those of one entry after another's.
    llvm::SmallVector<Attention> attentions;
    Backward backward;
    /// Each op, with the position of its site in the model.
    std::vector<std::pair<mlir::Operation *, size_t>> sites;
  };

  policy::Model model;
  std::vector<Entry> entries;
  std::vector<ParamOp> tensors;
  /// Those that rules select: all but the backward ones that follow another.
  /// After these, the model has a use for each tensor that nothing reads.
  std::vector<UseOp> uses;
  llvm::DenseMap<UseOp, size_t> usePositions;
};

/// Takes the marks out of `entries`, which come from `diecast-import`.
mlir::FailureOr<Description>
describe(mlir::ModuleOp module, llvm::ArrayRef<mlir::func::FuncOp> entries);

/// Writes the decisions into the IR, with new marks. Fails with an error if an
/// earlier run decided otherwise for one of the parameters.
mlir::LogicalResult record(mlir::ModuleOp module,
                           const Description &description,
                           const policy::Decisions &decisions);

} // namespace diecast

#endif // DIECAST_LIB_DIALECT_TRANSFORMS_POLICY_DESCRIPTION_H
