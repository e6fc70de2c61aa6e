// `diecast convert`: a checkpoint in the formats that a policy gives.

#include "Commands.h"

#include "Destinations.h"
#include "ProgressBar.h"
#include "Source.h"
#include "diecast/CheckpointWriter/Convert.h"
#include "diecast/Dialect/Analysis/Program.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"
#include "diecast/Target/Manifest.h"
#include "diecast/Target/PackConstants.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Threading.h"

#include <atomic>
#include <csignal>

using namespace mlir;
using namespace diecast;

static std::atomic<bool> isInterrupted;

/// Lets a conversion remove what it has written. A second signal ends it at
/// once.
static void catchInterrupts() {
  for (int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action{};
    // nohup ignores a signal on purpose.
    if (sigaction(number, nullptr, &action) != 0 ||
        action.sa_handler == SIG_IGN)
      continue;
    action.sa_handler = [](int) { isInterrupted = true; };
    action.sa_flags = SA_RESETHAND | SA_RESTART;
    sigaction(number, &action, nullptr);
  }
}

static void checkInterrupt(const std::string &output) {
  if (isInterrupted)
    throw Error(concat("interrupted; '", output, "' is as it was"));
}

/// Adds what the IR says beyond the manifest.
static LogicalResult describeModel(ModuleOp module, Conversion &conversion) {
  FailureOr<std::vector<Parameter>> parameters =
      getSharedParameters(getEntries(module));
  FailureOr<std::string> constants = packConstants(module);
  if (failed(parameters) || failed(constants))
    return failure();
  conversion.defaults = std::move(*constants);
  for (const Parameter &parameter : *parameters)
    if (parameter.argument.use_empty())
      conversion.unread.insert(parameter.names.front());
  if (auto table = module->getAttrOfType<DictionaryAttr>(annotation::modules))
    for (NamedAttribute entry : table)
      for (StringRef name :
           cast<ArrayAttr>(entry.getValue()).getAsValueRange<StringAttr>())
        conversion.classes[entry.getName().str()].emplace_back(name);
  return success();
}

static void printSummary(const ConversionSummary &summary,
                         const std::string &output) {
  auto count = [](int64_t number, const char *noun) {
    return concat(number, " ", noun, number == 1 ? "" : "s");
  };
  llvm::outs() << "wrote " << count(summary.tensors, "tensor") << " ("
               << printBytes(summary.bytes) << ") in "
               << count(summary.shards, "shard") << " to " << output << '\n';
  if (!summary.extras.empty())
    llvm::outs() << "carried over what the model does not have: "
                 << printNames(summary.extras) << '\n';
  // These lists are never cut short, since nothing else records them.
  if (!summary.leftOut.empty())
    llvm::outs() << "left out: '" << llvm::join(summary.leftOut, "', '")
                 << "'\n";
  if (!summary.kept.empty())
    llvm::outs() << "kept your version of: '"
                 << llvm::join(summary.kept, "', '") << "'\n";
}

LogicalResult diecast::convertCommand(const Arguments &arguments) {
  Source source(arguments.model);
  ModuleOp module = source.getModule();
  if (failed(decideToDescribe(module, arguments)))
    return failure();
  Conversion conversion{.weights = arguments.job.weights,
                        .output = arguments.output,
                        .inputs = listSources(arguments),
                        .shardBytes = arguments.shardBytes,
                        .threads =
                            llvm::hardware_concurrency(arguments.job.threads)
                                .compute_thread_count()};
  FailureOr<Manifest> manifest = buildManifest(module, arguments.role);
  if (failed(manifest) || failed(describeModel(module, conversion)))
    return failure();

  ProgressBar bar;
  conversion.checkInterrupt = [&] { checkInterrupt(arguments.output); };
  conversion.onProgress = [&](int64_t done, int64_t total) {
    checkInterrupt(arguments.output);
    bar.show(done, total);
  };
  int64_t numWarnings = source.getNumWarnings();
  conversion.onWarnings = [&](const std::vector<std::string> &warnings) {
    checkInterrupt(arguments.output);
    bar.erase();
    for (const std::string &warning : warnings)
      llvm::errs() << "diecast: warning: " << warning << '\n';
    numWarnings += std::ssize(warnings);
    checkStrict(arguments.job.strict, numWarnings);
  };
  catchInterrupts();
  printSummary(convertCheckpoint(*manifest, conversion), arguments.output);
  return success();
}
