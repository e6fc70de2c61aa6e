// Reads the groups and reduce-scatters of a sharded function.

#ifndef DIECAST_REPORT_COLLECTIVES_H
#define DIECAST_REPORT_COLLECTIVES_H

#include "diecast/Dialect/Analysis/Program.h"
#include "diecast/Report/Report.h"

namespace diecast {

/// The name of the parameter that a gather's operand is a shard of.
std::string getShardName(mlir::Value shard);

/// What the rows per rank of every form of a parameter are a multiple of.
int64_t getRowStep(const Report::Parameter &parameter);

/// Needs the report's parameters and ranks. Slots have this `alignment`. A
/// group has its members in any of `entries`, and the most gathers that one of
/// them makes.
std::vector<Report::Group>
readGroups(llvm::ArrayRef<mlir::func::FuncOp> entries, const Report &report,
           int64_t alignment);

std::vector<Report::Reduction> readReductions(mlir::func::FuncOp entry);

} // namespace diecast

#endif // DIECAST_REPORT_COLLECTIVES_H
