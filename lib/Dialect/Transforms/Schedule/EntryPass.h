// What all passes that make a schedule have in common.

#ifndef DIECAST_LIB_DIALECT_TRANSFORMS_SCHEDULE_ENTRYPASS_H
#define DIECAST_LIB_DIALECT_TRANSFORMS_SCHEDULE_ENTRYPASS_H

#include "diecast/Dialect/Analysis/Program.h"
#include "diecast/Dialect/Analysis/ScheduleOrder.h"
#include "diecast/Dialect/Analysis/Statistics.h"
#include "diecast/Dialect/Transforms/Passes.h"

namespace diecast {

/// A pass that rewrites each entry function that is ready for it, by the table
/// in ScheduleOrder.cpp. `Generated` is its class from Passes.td.
template <typename Generated> struct EntryPass : Generated {
  using Generated::Generated;

  virtual mlir::LogicalResult run(mlir::func::FuncOp entry) = 0;

  /// The statistics of the entries, once all have been rewritten.
  virtual llvm::SmallVector<Count>
  count(llvm::ArrayRef<mlir::func::FuncOp> /*entries*/) const {
    return {};
  }

  void runOnOperation() final {
    auto entries = enterSchedulePass(this->getOperation(), this->getArgument());
    if (failed(forEachEntry(entries, [&](auto entry) { return run(entry); })))
      return this->signalPassFailure();
    if (auto statistics = count(*entries); !statistics.empty())
      reportStatistics(*this, this->getOperation().getLoc(), statistics);
  }
};

} // namespace diecast

#endif // DIECAST_LIB_DIALECT_TRANSFORMS_SCHEDULE_ENTRYPASS_H
