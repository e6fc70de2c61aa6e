// Lists the files that a command reads, so that it writes over none of them.

#ifndef DIECAST_PIPELINES_SOURCES_H
#define DIECAST_PIPELINES_SOURCES_H

#include <filesystem>
#include <span>
#include <vector>

namespace diecast {

/// The policy's file, and those that it extends.
std::vector<std::filesystem::path> listPolicyFiles(const std::string &policy);

/// The files that `--weights` leads to, with their config.
struct CheckpointFiles {
  explicit CheckpointFiles(const std::string &weights);

  std::vector<std::filesystem::path> all;
  /// Without those of a folder that has no index, which may also hold the
  /// outputs of an earlier run.
  std::vector<std::filesystem::path> named;
};

/// Throws Error if `destination` leads to one of `sources`, by any link.
void checkDestination(const std::filesystem::path &destination,
                      std::span<const std::filesystem::path> sources);

/// For a report, a manifest or IR, which never takes the place of tensors,
/// whether or not the command reads them. Throws Error.
void checkTextDestination(const std::filesystem::path &destination,
                          std::span<const std::filesystem::path> sources);

/// For a run's outputs, which never take the place of a checkpoint, whether or
/// not the command reads it. Throws Error.
void checkTensorDestination(const std::filesystem::path &destination,
                            std::span<const std::filesystem::path> sources);

} // namespace diecast

#endif // DIECAST_PIPELINES_SOURCES_H
