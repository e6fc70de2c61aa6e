// Decides who may read the files that Diecast writes.

#ifndef DIECAST_SUPPORT_ACCESS_H
#define DIECAST_SUPPORT_ACCESS_H

#include <sys/types.h>

#include <filesystem>

namespace diecast {

/// Gives `file` the mode, ACL, group and owner of the one that it will replace,
/// as far as this process may. If the group cannot be kept, it gets no more
/// than everyone does. Does nothing if `earlier` is absent.
void copyAccess(const std::filesystem::path &earlier,
                const std::filesystem::path &file);

/// The permission bits that a new file in `folder` must lack, so that nobody
/// can read it who cannot read `source`: 0, 007 or 077.
mode_t getDeniedAccess(const std::filesystem::path &source,
                       const std::filesystem::path &folder);

} // namespace diecast

#endif // DIECAST_SUPPORT_ACCESS_H
