// `explain`, `compile` and `run`, and what the subcommands share.

#include "Commands.h"

#include "Destinations.h"
#include "Source.h"
#include "diecast/Artifact/Origin.h"
#include "diecast/Dialect/Analysis/Program.h"
#include "diecast/Dialect/Analysis/Runnable.h"
#include "diecast/Pipelines/Compile.h"
#include "diecast/Pipelines/Decide.h"
#include "diecast/Pipelines/Sources.h"
#include "diecast/Policy/FunctionRules.h"
#include "diecast/Report/Report.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Files.h"
#include "diecast/Target/PackConstants.h"

#include <chrono>

using namespace mlir;
using namespace diecast;

static FailureOr<Artifact> compileModel(const Source &source,
                                        const Arguments &arguments) {
  if (!source.getModule())
    return failure();
  FailureOr<Artifact> artifact =
      compile(source.getModule(), arguments.pipeline);
  if (failed(artifact))
    return failure();
  checkStrict(arguments.job.strict, source.getNumWarnings());
  // Only here can --ranks 1 be told from no option, for IR that is sharded.
  if (arguments.job.ranks == 1)
    artifact->schedule.ranks = 1;
  return artifact;
}

/// Prints and adds the warnings about the values in the checkpoint and the
/// IR's `constants`.
static void checkWeights(const Arguments &arguments,
                         const std::string &constants, Report &report) {
  const std::string &path = arguments.job.weights;
  if (path.empty() && constants.empty())
    return;
  for (Report::Warning &warning :
       readWeights(path, report.parameters, constants)) {
    llvm::errs() << "diecast: warning: " << warning.message << " ["
                 << warning.code << "]\n";
    report.warnings.push_back(std::move(warning));
  }
}

LogicalResult diecast::decideToDescribe(ModuleOp module,
                                        const Arguments &arguments) {
  // The parser has verified the input, and no code is made from the result.
  return module ? decide(module, arguments.pipeline, /*verifyPasses=*/false)
                : failure();
}

/// A report is read from the uses of parameters, which the casts replace.
static LogicalResult checkHasUses(func::FuncOp entry) {
  if (getStage(entry) == "diecast-apply-policy")
    return success();
  return emitError(entry.getLoc())
         << "function '" << entry.getName() << "' comes from "
         << getStage(entry)
         << ", which is too late for a report; give IR from before "
            "diecast-layerwise-cast";
}

/// A host's ops are no obstacle to a report, since it also describes the
/// pipelines that leave them to the host. With no parameter at all, they are
/// why nothing was found, and so an error.
static LogicalResult warnIfNotRunnable(ModuleOp module, Report &report) {
  if (report.parameters.empty())
    return forEachEntry(getEntries(module), checkRunnable);
  for (func::FuncOp entry : getEntries(module)) {
    std::string reason;
    {
      ScopedDiagnosticHandler keep(module.getContext(), [&](Diagnostic &error) {
        reason = error.str();
      });
      if (succeeded(checkRunnable(entry)))
        continue;
    }
    Report::Warning &warning = report.warnings.emplace_back(
        "not-runnable", "diecast compile would refuse function '" +
                            entry.getName().str() + "': " + reason);
    addWarning(module, warning.code, warning.message);
  }
  return success();
}

void diecast::writeOutput(const Arguments &arguments, const std::string &text) {
  if (arguments.output.empty() || arguments.output == "-")
    llvm::outs() << text;
  else
    writeFile(arguments.output, text);
}

/// A policy's faults are for the pass to report.
static void writeFunctionRules(const Arguments &arguments) {
  checkTextDestination(arguments.functionRules, listSources(arguments));
  const std::string &path = arguments.pipeline.policy;
  std::error_code ignored;
  if (is_other(std::filesystem::status(path, ignored)))
    throw Error(
        "the policy " + path +
        " must be read twice, which a pipe does not allow; give a file");
  auto rules = llvm::expectedToOptional(policy::loadPolicy(path));
  writeFile(arguments.functionRules,
            rules ? policy::listFunctionRules(*rules) : "");
}

LogicalResult diecast::explainCommand(const Arguments &arguments) {
  prepareText(arguments);
  if (!arguments.functionRules.empty())
    writeFunctionRules(arguments);
  Source source(arguments.model);
  ModuleOp module = source.getModule();
  if (failed(decideToDescribe(module, arguments)) ||
      failed(forEachEntry(getEntries(module), checkHasUses)))
    return failure();
  FailureOr<Report> report = readDecisions(module);
  FailureOr<std::string> constants = packConstants(module);
  PassManager fusion(module.getContext());
  fusion.enableVerifier(false);
  buildFusionPipeline(fusion, arguments.pipeline);
  if (failed(report) || failed(constants) || failed(fusion.run(module)) ||
      failed(warnIfNotRunnable(module, *report)))
    return failure();
  readFusion(module, *report);
  readGathers(module, arguments.pipeline.target, *report);
  checkWeights(arguments, *constants, *report);
  checkStrict(arguments.job.strict, report->warnings.size());
  report->model = arguments.model;
  report->policy = arguments.pipeline.policy;

  std::string text;
  llvm::raw_string_ostream stream(text);
  constexpr std::array printers = {printText, printJSON, printHTML};
  printers[static_cast<size_t>(arguments.format)](*report, stream);
  writeOutput(arguments, text);
  return success();
}

LogicalResult diecast::compileCommand(const Arguments &arguments) {
  prepareArtifact(arguments);
  if (!arguments.policyFiles.empty()) {
    checkTextDestination(arguments.policyFiles, listSources(arguments));
    std::string list;
    for (const auto &file : listPolicyFiles(arguments.pipeline.policy))
      list += file.string() + '\0';
    writeFile(arguments.policyFiles, list);
  }
  Source source(arguments.model);
  FailureOr<Artifact> artifact = compileModel(source, arguments);
  if (failed(artifact))
    return failure();
  // Without --strict, the checkpoint's headers are all that is read.
  if (arguments.job.strict) {
    Report report;
    for (const auto &parameter : artifact->schedule.parameters)
      if (!parameter.copyOf)
        report.parameters.push_back(
            {.name = parameter.names.front(),
             .aliases = {parameter.names.begin() + 1, parameter.names.end()},
             .shape = parameter.storage.shape,
             .uses = {Report::Use{}},
             .encodings =
                 Report::Encodings{parameter.storage, parameter.gather, {}}});
    checkWeights(arguments, artifact->constants, report);
    checkStrict(true, report.warnings.size());
  }
  std::filesystem::path folder = arguments.output;
  writeArtifact(*artifact, folder,
                {source.getBytes(), isSameFile(findModelFile(arguments.model),
                                               folder / modelFileName)});
  return success();
}

/// An exported model's folder may also have been compiled into.
static bool namesArtifact(const Arguments &arguments) {
  std::filesystem::path folder = arguments.model;
  std::error_code ignored;
  if (!is_directory(folder, ignored))
    return false;
  const PipelineOptions &options = arguments.pipeline;
  bool asksToCompile = !options.policy.empty() || !options.entry.empty() ||
                       !options.params.empty() || !options.fuse;
  if (exists(folder / modelFileName, ignored))
    return !asksToCompile && exists(folder / scheduleFileName, ignored);
  if (asksToCompile)
    throw Error(arguments.model +
                " has no model.mlir, and an artifact is already compiled: drop "
                "--policy, --entry, --params and --unfused, or run the model's "
                "MLIR file");
  return true;
}

LogicalResult diecast::runCommand(const Arguments &arguments) {
  prepareRun(arguments);
  if (namesArtifact(arguments)) {
    Artifact artifact = readArtifact(arguments.model);
    const std::string &target = artifact.schedule.target;
    if (!arguments.pipeline.target.empty() &&
        arguments.pipeline.target != target)
      throw Error("--target is " + arguments.pipeline.target +
                  ", but the artifact in " + arguments.model +
                  " is compiled for " + target +
                  "; drop --target, or run the model's MLIR file");
    runJob(artifact, arguments.job);
    return success();
  }
  auto start = std::chrono::steady_clock::now();
  FailureOr<Artifact> artifact =
      compileModel(Source(arguments.model), arguments);
  if (failed(artifact))
    return failure();
  Job job = arguments.job;
  job.compileMs = std::chrono::duration<double, std::milli>(
                      std::chrono::steady_clock::now() - start)
                      .count();
  runJob(*artifact, job);
  return success();
}
