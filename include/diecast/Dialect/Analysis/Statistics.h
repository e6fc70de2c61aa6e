// What a pass did, in numbers.

#ifndef DIECAST_DIALECT_ANALYSIS_STATISTICS_H
#define DIECAST_DIALECT_ANALYSIS_STATISTICS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/Pass.h"

namespace diecast {

struct Count {
  llvm::StringRef name;
  int64_t count = 0;
  llvm::StringRef description;
};

/// Makes an analysis remark of them, and prints them under
/// `--mlir-pass-statistics`. A release build of MLIR, such as a distribution's,
/// compiles `mlir::Pass::Statistic` to nothing, and so that would show none.
void reportStatistics(const mlir::Pass &pass, mlir::Location location,
                      llvm::ArrayRef<Count> statistics);

/// The ops of those kinds, at any depth.
template <typename... Ops>
int64_t countOps(llvm::ArrayRef<mlir::func::FuncOp> functions) {
  int64_t count = 0;
  for (mlir::func::FuncOp function : functions)
    function.walk([&](mlir::Operation *op) { count += llvm::isa<Ops...>(op); });
  return count;
}

} // namespace diecast

#endif // DIECAST_DIALECT_ANALYSIS_STATISTICS_H
