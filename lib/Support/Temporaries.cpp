// Makes temporary files and folders that a later run removes after a kill.

#include "diecast/Support/Temporaries.h"

#include "diecast/Support/Error.h"
#include "diecast/Support/Folders.h"
#include "diecast/Support/Text.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <random>

namespace fs = std::filesystem;

namespace diecast {

constexpr std::string_view temporarySuffix = ".partial";

static std::string getHostSuffix() {
  utsname system{};
  uname(&system);
  return concat("@", system.nodename, temporarySuffix);
}

Temporary createTemporary(const fs::path &parent, mode_t mode) {
  while (true) {
    std::random_device random;
    fs::path path = parent / concat(".diecast-", std::hex, random(), random(),
                                    getHostSuffix());
    if (S_ISDIR(mode) && mkdir(path.c_str(), mode & 0777) != 0)
      return {};
    int flags = S_ISDIR(mode) ? O_RDONLY : O_WRONLY | O_CREAT | O_EXCL;
    int descriptor = open(path.c_str(), flags | O_CLOEXEC, mode);
    if (descriptor < 0 && !(S_ISDIR(mode) && errno == ENOENT))
      return {};
    // Until it is locked, another process can take it for a leftover.
    while (flock(descriptor, LOCK_EX) != 0 && errno == EINTR) {
    }
    if (access(path.c_str(), F_OK) == 0 || errno != ENOENT)
      return {std::move(path), descriptor};
    close(descriptor);
  }
}

void removeLeftovers(const fs::path &folder) {
  // A shared file system may not show another host's locks, so a temporary from
  // there is a leftover only once nothing has written it for this long.
  constexpr time_t daySeconds = 86'400;
  for (const std::string &name : listNames(folder)) {
    if (!(name.starts_with(".diecast-") || name.starts_with("diecast-")) ||
        name.find('@') == std::string::npos || !name.ends_with(temporarySuffix))
      continue;
    int descriptor = open((folder / name).c_str(),
                          O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0)
      continue;
    struct stat status{};
    if (std::error_code ignored;
        fstat(descriptor, &status) == 0 && status.st_uid == geteuid() &&
        (name.ends_with(getHostSuffix()) ||
         time(nullptr) - status.st_mtime > daySeconds) &&
        flock(descriptor, LOCK_SH | LOCK_NB) == 0)
      fs::remove_all(folder / name, ignored);
    close(descriptor);
  }
}

TemporaryFolder::TemporaryFolder(const fs::path &parent) {
  removeLeftovers(parent);
  folder = createTemporary(parent, S_IFDIR | S_IRWXU);
  if (int cause = errno; folder.descriptor < 0)
    throw Error(concat("cannot create a temporary file in '", parent.string(),
                       "': ", printSystemError(cause)));
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(folder.path, ignored);
  close(folder.descriptor);
}

} // namespace diecast
