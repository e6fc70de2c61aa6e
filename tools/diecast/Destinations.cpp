// Checks what a command is to write against what it reads.

#include "Destinations.h"

#include "Source.h"
#include "diecast/Pipelines/Sources.h"
#include "diecast/Support/Access.h"

#include <regex>

#include <sys/stat.h>

using namespace diecast;
namespace fs = std::filesystem;

constexpr const char *artifactFileNames[] = {scheduleFileName, libraryFileName,
                                             ptxFileName, cubinFileName,
                                             constantsFileName};

static std::vector<fs::path> listModelAndPolicy(const Arguments &arguments) {
  std::vector<fs::path> sources = listPolicyFiles(arguments.pipeline.policy);
  sources.push_back(findModelFile(arguments.model));
  return sources;
}

/// They stay even if this command reads the model's MLIR, or other weights.
static void addModelFolder(const fs::path &model,
                           std::vector<fs::path> &sources) {
  for (const char *name : artifactFileNames)
    sources.push_back(model / name);
  sources.push_back(findModelFile(model).parent_path() / "weights.safetensors");
}

static void narrowUmask(std::span<const fs::path> sources,
                        const fs::path &folder) {
  mode_t mask = umask(0);
  for (const fs::path &source : sources)
    mask |= getDeniedAccess(source, folder.empty() ? "." : folder);
  umask(mask);
}

std::vector<fs::path> diecast::listSources(const Arguments &arguments) {
  std::vector<fs::path> sources = listModelAndPolicy(arguments);
  addModelFolder(arguments.model, sources);
  llvm::append_range(sources, CheckpointFiles(arguments.job.weights).all);
  return sources;
}

void diecast::prepareText(const Arguments &arguments) {
  if (!arguments.output.empty() && arguments.output != "-")
    checkTextDestination(arguments.output, listSources(arguments));
}

void diecast::prepareArtifact(const Arguments &arguments) {
  fs::path folder = arguments.output;
  std::vector<fs::path> sources = listModelAndPolicy(arguments);
  llvm::append_range(sources, CheckpointFiles(arguments.job.weights).all);
  for (const char *name : artifactFileNames)
    checkDestination(folder / name, sources);
  // The only values that an artifact holds are those in its IR.
  fs::path model = findModelFile(arguments.model);
  narrowUmask({&model, 1}, folder);
}

void diecast::prepareRun(const Arguments &arguments) {
  const Job &job = arguments.job;
  std::vector<fs::path> sources = listModelAndPolicy(arguments);
  addModelFolder(arguments.model, sources);
  // The job checks its inputs, and each file that it takes a weight from.
  CheckpointFiles weights(job.weights);
  llvm::append_range(sources, weights.named);
  // Under mpirun the number of ranks is not known yet, so this goes on for as
  // long as there are files.
  for (int64_t rank = 0;; ++rank) {
    std::string outputs = std::regex_replace(
        job.outputs, std::regex(R"(\{rank\})"), std::to_string(rank));
    checkTensorDestination(outputs, sources);
    if (std::error_code ignored;
        outputs == job.outputs ||
        (rank >= job.ranks && !fs::exists(outputs, ignored)))
      break;
  }
  checkTextDestination(job.stats, sources);
  narrowUmask(weights.all, fs::path(job.outputs).parent_path());
}
