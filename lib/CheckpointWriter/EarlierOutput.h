// Tells which files in a folder an earlier conversion wrote, and which of those
// have been edited since.

#ifndef DIECAST_LIB_CHECKPOINTWRITER_EARLIEROUTPUT_H
#define DIECAST_LIB_CHECKPOINTWRITER_EARLIEROUTPUT_H

#include "diecast/Support/Json.h"

#include <map>
#include <set>

namespace diecast {

constexpr std::string_view indexSuffix = ".safetensors.index.json";

/// By a file's path inside its folder, such as `1_Pooling/config.json`. A file
/// that is not yet written has an empty one.
using Checksums = std::map<std::string, std::string>;

/// Throws Error.
std::string computeChecksum(const std::filesystem::path &file);

/// The text of the index `name`, with a record of `files` in its metadata.
std::string printIndex(Json index, const std::string &name, Checksums files);

/// True if something other than a folder is at `name`, and no link or `..`
/// takes that path out of `folder`.
bool holdsFile(const std::filesystem::path &folder, const std::string &name);

/// True for a name by which a loader finds a folder's weights.
bool isEntryPoint(const std::string &name);

/// What a new output does with the files that are in its folder.
struct Replacement {
  /// They hold no work of the user's, and go.
  std::set<std::string> removed;
  /// They have been edited, and stay in place of the new output's.
  std::set<std::string> kept;
};

class EarlierOutput {
public:
  /// `folder` is absolute, and has no links. Messages call it `shownAs`.
  EarlierOutput(std::filesystem::path folder, std::filesystem::path shownAs);

  /// The files that an earlier run wrote, and their checksums at that time.
  /// Version 0.1.0 recorded none.
  const Checksums &getFiles() const { return files; }

  /// One of its shards that is still there, or an empty path.
  std::filesystem::path findShard() const;

  /// Throws Error if writing `fresh` would lose an edit or another's file.
  Replacement plan(const Checksums &fresh);

private:
  void readIndex(const std::string &name);
  const std::string &getChecksum(const std::string &name);
  bool isUnedited(const std::string &name);
  void checkWayIsFree(const std::string &name, const Replacement &plan) const;
  [[noreturn]] void refuse(const std::string &name) const;

  std::filesystem::path folder;
  std::filesystem::path shownAs;
  Checksums files;
  std::set<std::string> shards;
  std::set<std::string> intactIndexes;
  /// A file is read again only if its time has changed.
  std::map<std::string, std::pair<std::filesystem::file_time_type, std::string>>
      seen;
};

} // namespace diecast

#endif // DIECAST_LIB_CHECKPOINTWRITER_EARLIEROUTPUT_H
