// Writes a checkpoint's folder whole or not at all.

#ifndef DIECAST_LIB_CONVERT_OUTPUTFOLDER_H
#define DIECAST_LIB_CONVERT_OUTPUTFOLDER_H

#include "Convert/SizedFile.h"

#include <set>
#include <span>
#include <string>

namespace diecast {

constexpr std::string_view indexSuffix = ".safetensors.index.json";
/// In an index's `metadata`: the files that `convert` wrote beside it. They are
/// all that a later run replaces or removes.
constexpr const char *ownedFilesKey = "diecast_files";

/// Files are written in a hidden folder, which commit exchanges with `path` in
/// one step. Where that cannot be (a mount point, the current folder, NFS), the
/// earlier files move out and then the new ones in. Other files in `path` stay.
class OutputFolder {
public:
  /// Removes what killed runs left. `files` are all that will be written, with
  /// the index. Throws Error if one would replace a file that is not an earlier
  /// run's, or if `path` holds one of `weights`, or would lose one of `inputs`.
  OutputFolder(std::filesystem::path path, std::set<std::string> files,
               std::span<const std::filesystem::path> weights,
               std::span<const std::filesystem::path> inputs);
  OutputFolder(const OutputFolder &) = delete;
  OutputFolder &operator=(const OutputFolder &) = delete;
  ~OutputFolder();

  /// The index comes first, so that it lists whatever a killed run leaves.
  void write(const std::string &name, std::string_view contents) const;
  SizedFile create(const std::string &name, int64_t bytes) const;
  void commit();

private:
  void checkInputs(std::span<const std::filesystem::path> weights,
                   std::span<const std::filesystem::path> inputs) const;
  void checkStrangers() const;
  bool exchange() const;
  void moveFiles() const;

  std::filesystem::path path;
  /// `path` without links.
  std::filesystem::path target;
  std::set<std::string> files;
  /// It holds the new folder, and is locked while this process lives.
  std::filesystem::path workspace;
  Descriptor lock;
};

} // namespace diecast

#endif // DIECAST_LIB_CONVERT_OUTPUTFOLDER_H
