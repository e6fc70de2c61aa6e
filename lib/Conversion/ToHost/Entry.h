// One function while it is being lowered for a host, and the steps that do so.

#ifndef DIECAST_CONVERSION_TOHOST_ENTRY_H
#define DIECAST_CONVERSION_TOHOST_ENTRY_H

#include "ToHost/Symbols.h"
#include "ToHost/Weight.h"
#include "diecast/Dialect/Analysis/Program.h"

namespace diecast::host {

struct Entry {
  mlir::func::FuncOp function;
  Symbols &symbols;
  int64_t ranks = 1;
  /// Whether shards meet in an all-gather, rather than being read where they
  /// are.
  bool isCollective = false;
  bool isBufferized = false;
  Weights weights = Weights();
  /// The argument with the caller's rank, if shards are read where they are.
  mlir::Value ownRank;
};

/// Adds the arguments or constants of each form in which `parameter` is read,
/// after its own argument, and records them in `weights`. Throws Error.
void addArguments(Entry &entry, const Parameter &parameter);

/// Gives the results of a gather their weights. Returns whether that took a
/// collective, on `grid`.
bool lowerGather(Entry &entry, GatherWaitOp wait, llvm::StringRef grid);

/// Replaces the results of a reduction by tensors.
void lowerReduction(Entry &entry, ReduceWaitOp wait,
                    llvm::ArrayRef<Parameter> parameters, llvm::StringRef grid);

/// Makes the grid of `ranks` processes, or checks the one that the module has.
mlir::LogicalResult declareGrid(Entry &entry, llvm::StringRef grid);

/// Replaces a cast, a lookup or their bufferised form by a generic.
void lowerDecoding(const Weight &weight, mlir::Operation *op);

} // namespace diecast::host

#endif // DIECAST_CONVERSION_TOHOST_ENTRY_H
