// Decides who may read the files that Diecast writes.

#include "diecast/Support/Access.h"

#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

namespace fs = std::filesystem;

namespace diecast {

/// Where a file has this, the group bits of its mode only cap what the ACL
/// grants, and do not say that the group has access.
constexpr const char *aclAttribute = "system.posix_acl_access";

static std::string readAcl(const fs::path &file) {
  std::string acl(XATTR_SIZE_MAX, '\0');
  ssize_t size = getxattr(file.c_str(), aclAttribute, acl.data(), acl.size());
  acl.resize(std::max<ssize_t>(size, 0));
  return acl;
}

void copyAccess(const fs::path &earlier, const fs::path &file) {
  struct stat status{};
  if (stat(earlier.c_str(), &status) != 0)
    return;
  mode_t mode = status.st_mode & (S_ISDIR(status.st_mode) ? 07777 : 0777);
  if (chown(file.c_str(), status.st_uid, status.st_gid) != 0 &&
      chown(file.c_str(), -1, status.st_gid) != 0)
    mode &= ~S_IRWXG | (mode & S_IRWXO) << 3;
  if (std::string acl = readAcl(earlier); acl.empty())
    removexattr(file.c_str(), aclAttribute);
  else
    setxattr(file.c_str(), aclAttribute, acl.data(), acl.size(), 0);
  chmod(file.c_str(), mode);
}

mode_t getDeniedAccess(const fs::path &source, const fs::path &folder) {
  struct stat status{}, parent{};
  // A pipe's mode says nothing of what flows through it.
  if (stat(source.c_str(), &status) != 0 || status.st_mode & S_IROTH ||
      !(S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)))
    return 0;
  bool inheritsGroup =
      stat(folder.c_str(), &parent) == 0 && parent.st_mode & S_ISGID;
  bool groupReads =
      status.st_mode & S_IRGRP && readAcl(source).empty() &&
      status.st_gid == (inheritsGroup ? parent.st_gid : getegid());
  return groupReads ? S_IRWXO : S_IRWXG | S_IRWXO;
}

} // namespace diecast
