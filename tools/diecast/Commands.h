// What each subcommand of `diecast` does with its arguments.

#ifndef DIECAST_TOOLS_DIECAST_COMMANDS_H
#define DIECAST_TOOLS_DIECAST_COMMANDS_H

#include "diecast/Artifact/Manifest.h"
#include "diecast/Pipelines/Pipelines.h"
#include "diecast/Runtime/Job.h"
#include "mlir/IR/BuiltinOps.h"

#include <filesystem>

namespace diecast {

enum class ReportFormat : uint8_t { Text, JSON, HTML };

struct Arguments {
  /// An MLIR file, a folder with model.mlir or, for `run`, an artifact.
  std::string model;
  PipelineOptions pipeline;

  Job job;
  /// What -o names.
  std::string output;
  /// Where `compile` lists the files that the policy is read from.
  std::string policyFiles;
  /// Where `explain` lists the rules that select by `function`.
  std::string functionRules;
  ReportFormat format = ReportFormat::Text;
  Manifest::Role role = Manifest::Role::Storage;
  /// As Conversion::shardBytes.
  int64_t shardBytes = 0;
};

/// Each throws Error, or fails after printing a diagnostic.
mlir::LogicalResult explainCommand(const Arguments &arguments);
mlir::LogicalResult compileCommand(const Arguments &arguments);
mlir::LogicalResult runCommand(const Arguments &arguments);
mlir::LogicalResult convertCommand(const Arguments &arguments);
mlir::LogicalResult manifestCommand(const Arguments &arguments);

/// To the file that -o names, or else to the standard output.
void writeOutput(const Arguments &arguments, const std::string &text);

/// Decides the dtypes of `module`, which is null if it did not parse, for a
/// command that makes no code.
mlir::LogicalResult decideToDescribe(mlir::ModuleOp module,
                                     const Arguments &arguments);

} // namespace diecast

#endif // DIECAST_TOOLS_DIECAST_COMMANDS_H
