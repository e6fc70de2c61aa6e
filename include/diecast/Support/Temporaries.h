// Makes temporary files and folders that a later run removes after a kill.

#ifndef DIECAST_SUPPORT_TEMPORARIES_H
#define DIECAST_SUPPORT_TEMPORARIES_H

#include <sys/types.h>

#include <filesystem>

namespace diecast {

/// A temporary is named `.diecast-RANDOM@HOST.partial`, and its maker holds a
/// lock on it, which ends with the process. python/diecast/_temporary.py does
/// the same, so each side removes what the other left.
struct Temporary {
  std::filesystem::path path;
  /// It holds the lock. Negative after a failure, whose cause is in `errno`.
  int descriptor = -1;
};

/// Makes an empty file in `parent` and opens it for writing, or a folder if
/// `mode` has S_IFDIR.
Temporary createTemporary(const std::filesystem::path &parent, mode_t mode);

/// Removes this user's temporaries in `folder` whose makers have ended.
void removeLeftovers(const std::filesystem::path &folder);

/// A folder that only this user can enter. It is removed with what it holds.
class TemporaryFolder {
public:
  /// Removes the leftovers in `parent` first. Throws Error.
  explicit TemporaryFolder(const std::filesystem::path &parent);
  TemporaryFolder(const TemporaryFolder &) = delete;
  TemporaryFolder &operator=(const TemporaryFolder &) = delete;
  ~TemporaryFolder();

  const std::filesystem::path &getPath() const { return folder.path; }

private:
  Temporary folder;
};

} // namespace diecast

#endif // DIECAST_SUPPORT_TEMPORARIES_H
