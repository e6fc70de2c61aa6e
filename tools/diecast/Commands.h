// What each subcommand of `diecast` does with its arguments.

#ifndef DIECAST_TOOLS_DIECAST_COMMANDS_H
#define DIECAST_TOOLS_DIECAST_COMMANDS_H

#include "diecast/Pipelines/Pipelines.h"
#include "diecast/Runtime/Job.h"

namespace diecast {

enum class ReportFormat : uint8_t { Text, JSON, HTML };

struct Arguments {
  /// An MLIR file or, for `run`, an artifact's folder.
  std::string model;
  PipelineOptions pipeline;

  Job job;
  /// The report's file or the artifact's folder.
  std::string output;
  ReportFormat format = ReportFormat::Text;
  /// True if --target was given.
  bool namesTarget = false;
};

/// Each throws Error, or fails after printing a diagnostic.
mlir::LogicalResult explainCommand(const Arguments &arguments);
mlir::LogicalResult compileCommand(const Arguments &arguments);
mlir::LogicalResult runCommand(const Arguments &arguments);

} // namespace diecast

#endif // DIECAST_TOOLS_DIECAST_COMMANDS_H
