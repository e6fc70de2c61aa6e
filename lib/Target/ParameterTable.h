// Lists a schedule's parameters, with their groups and reductions.

#ifndef DIECAST_LIB_TARGET_PARAMETERTABLE_H
#define DIECAST_LIB_TARGET_PARAMETERTABLE_H

#include "diecast/Artifact/Schedule.h"
#include "diecast/Dialect/Analysis/Program.h"

namespace diecast {

/// Follows stored values and tokens through the entry function, in its order.
class ParameterTable {
public:
  explicit ParameterTable(schedule::Schedule &result) : result(result) {}

  /// `parameter` has formats.
  void add(const Parameter &parameter);
  void add(EncodeOp op);
  schedule::GroupId add(GatherStartOp op);
  schedule::GroupId add(GatherWaitOp op);
  schedule::ReductionId add(ReduceStartOp op,
                            llvm::ArrayRef<schedule::BufferId> buffers);

  /// Gives a group to the trained parameters that no step reads, since only
  /// members of a group are sharded.
  void groupUnread();

  /// The parameter of a stored value, or the group or reduction of a token.
  uint32_t get(mlir::Value value) const { return ids.at(value); }

private:
  schedule::ParameterId addCopy(schedule::ParameterId id, Encoding gather);

  schedule::Schedule &result;
  llvm::DenseMap<mlir::Value, uint32_t> ids;
  llvm::StringMap<schedule::ParameterId> byName;
  llvm::StringMap<schedule::GroupId> groups;
  llvm::DenseSet<schedule::ParameterId> grouped;
  /// The parameters that are sharded in the IR.
  llvm::SetVector<schedule::ParameterId> sharded;
};

} // namespace diecast

#endif // DIECAST_LIB_TARGET_PARAMETERTABLE_H
