// The hidden folder in which a conversion builds its output.

#ifndef DIECAST_LIB_CHECKPOINTWRITER_WORKSPACE_H
#define DIECAST_LIB_CHECKPOINTWRITER_WORKSPACE_H

#include "SizedFile.h"

#include <set>

namespace diecast {

/// Only this user can enter it, and it is locked while this process lives.
/// After an exchange with the target, its new folder is the earlier output. So
/// clearing it removes only the files that it lists as disposable, and moves
/// anything else back to the target.
class Workspace {
public:
  /// Clears those that killed runs left for `target`.
  static void clearLeftovers(const std::filesystem::path &target);

  /// It lies beside `target`, or inside if that cannot be exchanged. Throws an
  /// Error that names `shownAs`, as does setDisposable.
  Workspace(std::filesystem::path target, std::filesystem::path shownAs);
  Workspace(const Workspace &) = delete;
  Workspace &operator=(const Workspace &) = delete;
  ~Workspace();

  bool isInsideTarget() const { return path.parent_path() == target; }
  /// The output, and where the earlier files move out to. Neither is made.
  std::filesystem::path getNewFolder() const;
  std::filesystem::path getOldFolder() const { return path / "old"; }

  void setDisposable(const std::set<std::string> &names) const;

private:
  std::filesystem::path target;
  std::filesystem::path shownAs;
  std::filesystem::path path;
  Descriptor lock;
};

/// Removes each folder on the way to `name`, as far as they are empty.
void removeEmptyParents(const std::filesystem::path &folder,
                        std::filesystem::path name);

} // namespace diecast

#endif // DIECAST_LIB_CHECKPOINTWRITER_WORKSPACE_H
