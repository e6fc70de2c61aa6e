// Lists the files that a command reads, so that it writes over none of them.

#include "diecast/Pipelines/Sources.h"

#include "diecast/Checkpoint/Checkpoint.h"
#include "diecast/Checkpoint/Config.h"
#include "diecast/Policy/Policy.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

namespace fs = std::filesystem;

namespace diecast {

std::vector<fs::path> listPolicyFiles(const std::string &policy) {
  // A pipe can be read only once, and faults are for the pass to report.
  if (std::error_code ignored; fs::is_regular_file(policy, ignored))
    if (auto loaded = llvm::expectedToOptional(policy::loadPolicy(policy)))
      return {loaded->files.begin(), loaded->files.end()};
  return {policy};
}

CheckpointFiles::CheckpointFiles(const std::string &weights) {
  if (weights.empty())
    return;
  try {
    Checkpoint checkpoint = openCheckpoint(weights);
    named = checkpoint.listedFiles;
    named.push_back(checkpoint.folder / configFileName);
    std::set<fs::path> files(named.begin(), named.end());
    for (const auto &[name, tensor] : checkpoint.tensors)
      files.insert(tensor.file->getPath());
    all.assign(files.begin(), files.end());
  } catch (const Error &) {
    // The command reports this when it reads them, before it writes anything.
    all = named = {weights};
  }
}

void checkDestination(const fs::path &destination,
                      std::span<const fs::path> sources) {
  // Writing a new file, a device or a pipe replaces nothing.
  if (std::error_code ignored; !fs::is_regular_file(destination, ignored))
    return;
  for (const fs::path &source : sources)
    if (isSameFile(source == "-" ? "/dev/stdin" : source, destination))
      throw Error(concat("writing ", destination.string(),
                         " would replace an input of this command; choose "
                         "another name"));
}

/// Empty unless it is a safetensors file.
static std::vector<FileTensor> listTensors(const fs::path &file) {
  // Opening a pipe would wake the process that waits at its other end.
  if (std::error_code ignored; !fs::is_regular_file(file, ignored))
    return {};
  try {
    return openSafetensors(file);
  } catch (const Error &) {
    return {};
  }
}

static Error refuseToReplace(const fs::path &destination, const char *what) {
  return Error(concat("writing ", destination.string(), " would replace ", what,
                      "; choose another name, or remove that file"));
}

void checkTextDestination(const fs::path &destination,
                          std::span<const fs::path> sources) {
  checkDestination(destination, sources);
  if (!listTensors(destination).empty())
    throw refuseToReplace(destination, "a file of tensors with text");
}

void checkTensorDestination(const fs::path &destination,
                            std::span<const fs::path> sources) {
  checkDestination(destination, sources);
  // transformers, diffusers, an export and a conversion all mark their weights
  // with a format, and a run's outputs have none.
  if (std::vector<FileTensor> tensors = listTensors(destination);
      !tensors.empty() && tensors.front().metadata &&
      tensors.front().metadata->contains("format"))
    throw refuseToReplace(destination, "a model's weights");
}

} // namespace diecast
