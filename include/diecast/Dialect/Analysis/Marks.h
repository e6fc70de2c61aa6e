// Moves what is known of upstream ops into diecast.mark ops, and out again.
// Between passes the marks keep it safe from upstream's rewrites. A pass takes
// them out first, so no analysis has to look through one.

#ifndef DIECAST_DIALECT_ANALYSIS_MARKS_H
#define DIECAST_DIALECT_ANALYSIS_MARKS_H

#include "diecast/Dialect/IR/Dialect.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace diecast {

/// What a policy decided for one op, as `diecast.mark` describes it.
struct OpDecision {
  std::optional<Role> role;
  mlir::StringAttr unit;
  mlir::Type compute;
  bool fp32Math = false;
};

using OpDecisions = llvm::DenseMap<mlir::Operation *, OpDecision>;

/// Marks each op that computes with its decision, and moves its
/// `diecast.scope` and `diecast.functions` into the mark.
void placeMarks(mlir::func::FuncOp entry,
                const OpDecisions &decisions = OpDecisions());

/// The reverse. Fails with an error if another pass has changed an op so that
/// its mark no longer describes it.
mlir::FailureOr<OpDecisions> takeMarks(mlir::func::FuncOp entry);

/// How an error ends when another pass has changed what `diecast-import` left.
constexpr llvm::StringLiteral runItBeforeImport =
    "another pass has changed this IR, so run that pass before diecast-import "
    "or after diecast-layerwise-cast";

} // namespace diecast

#endif // DIECAST_DIALECT_ANALYSIS_MARKS_H
