// Writes a checkpoint's folder whole or not at all.

#ifndef DIECAST_LIB_CHECKPOINTWRITER_OUTPUTFOLDER_H
#define DIECAST_LIB_CHECKPOINTWRITER_OUTPUTFOLDER_H

#include "EarlierOutput.h"
#include "Workspace.h"

#include <span>

namespace diecast {

/// Files are written in a private, hidden folder, which commit exchanges with
/// `path` in one step. Where that cannot be (a mount point, the current folder,
/// NFS), the earlier files move out and then the new ones in. Other files in
/// `path` stay. A file's name is its path inside the folder. Each member throws
/// Error.
class OutputFolder {
public:
  /// Removes what killed runs left. `files` are all that will be written, with
  /// the index. A new folder is no more open than its counterpart in `source`.
  /// Throws if `path` holds one of `weights`, or would lose one of `inputs`.
  OutputFolder(std::filesystem::path path, const std::set<std::string> &files,
               const std::filesystem::path &source,
               std::span<const std::filesystem::path> weights,
               std::span<const std::filesystem::path> inputs);

  /// The file is no more readable than the `origins` of its contents, unless it
  /// replaces one, whose mode it then takes.
  SizedFile create(const std::string &name, int64_t bytes,
                   std::span<const std::filesystem::path> origins,
                   mode_t mode = 0666) const;
  /// Puts a file that is complete on the disk, and records its checksum.
  void finish(const std::string &name, SizedFile &file);
  void write(const std::string &name, std::string_view contents,
             std::span<const std::filesystem::path> origins);

  /// Throws now what commit would throw for an edit or another's file.
  void check() { earlier.plan(checksums); }

  /// Writes the index, and replaces the earlier output. Returns the files that
  /// the user had edited, which stay as they are.
  std::set<std::string> commit(const std::string &indexName, const Json &index);

private:
  void checkInputs(std::span<const std::filesystem::path> weights,
                   std::span<const std::filesystem::path> inputs) const;
  bool exchange(const std::set<std::string> &removed) const;
  void moveFiles(const std::set<std::string> &removed,
                 const std::set<std::string> &added) const;

  std::filesystem::path path;
  /// `path` without links.
  std::filesystem::path target;
  EarlierOutput earlier;
  Checksums checksums;
  Workspace workspace;
  /// The new folder, in the workspace.
  std::filesystem::path staged;
};

} // namespace diecast

#endif // DIECAST_LIB_CHECKPOINTWRITER_OUTPUTFOLDER_H
