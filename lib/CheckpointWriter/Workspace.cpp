// The hidden folder in which a conversion builds its output.

#include "Workspace.h"

#include "EarlierOutput.h"
#include "diecast/Support/Files.h"
#include "diecast/Support/Folders.h"
#include "diecast/Support/Text.h"

#include <fstream>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

namespace fs = std::filesystem;

namespace diecast {

constexpr const char *newFolder = "new";
/// Its names each end with a null.
constexpr const char *listFile = "disposable";

void removeEmptyParents(const fs::path &folder, fs::path name) {
  while (!(name = name.parent_path()).empty())
    if (std::error_code code;
        fs::canonical(folder / name, code) == folder / name)
      rmdir((folder / name).c_str());
}

static bool isSameEntry(const fs::path &a, const fs::path &b) {
  struct stat first{}, second{};
  return lstat(a.c_str(), &first) == 0 && lstat(b.c_str(), &second) == 0 &&
         first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

/// What cannot go back is left, and with it `folder`.
static void moveBack(const fs::path &folder, const fs::path &target) {
  std::error_code code;
  for (const std::string &name : listNames(folder)) {
    fs::file_status there = fs::symlink_status(target / name, code);
    if (!fs::exists(there))
      fs::rename(folder / name, target / name, code);
    else if (isSameEntry(folder / name, target / name))
      fs::remove(folder / name, code);
    else if (fs::is_directory(there) &&
             fs::is_directory(fs::symlink_status(folder / name, code)))
      moveBack(folder / name, target / name);
  }
  rmdir(folder.c_str());
}

static std::vector<std::string> readDisposable(const fs::path &workspace) {
  std::vector<std::string> names;
  std::ifstream list(workspace / listFile);
  // Version 0.1.0 listed them in the index alone.
  if (!list) {
    EarlierOutput output(workspace / newFolder, "");
    for (const auto &file : output.getFiles())
      names.push_back(file.first);
  }
  for (std::string name; std::getline(list, name, '\0');)
    names.push_back(name);
  return names;
}

static void clearWorkspace(const fs::path &workspace, const fs::path &target) {
  std::error_code code;
  fs::path folder = workspace / newFolder;
  for (const std::string &name : readDisposable(workspace)) {
    if (holdsFile(folder, name))
      fs::remove(folder / name, code);
    removeEmptyParents(folder, name);
  }
  moveBack(folder, target);
  if (!fs::exists(folder, code))
    fs::remove_all(workspace, code);
}

static Descriptor openFolder(const fs::path &folder) {
  return Descriptor(
      open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
}

static std::string getPrefix(const fs::path &target) {
  constexpr size_t longest = 200;
  return concat(".", target.filename().string().substr(0, longest),
                ".diecast-convert-");
}

void Workspace::clearLeftovers(const fs::path &target) {
  for (const fs::path &parent : {target.parent_path(), target})
    for (const std::string &name : listNames(parent))
      if (name.starts_with(getPrefix(target)))
        if (Descriptor lock = openFolder(parent / name);
            flock(lock.get(), LOCK_EX | LOCK_NB) == 0)
          clearWorkspace(parent / name, target);
}

/// False if another folder cannot take its place, or would leave a shell in the
/// old one.
static bool isReplaceable(const fs::path &folder) {
  struct statx status{};
  if (statx(AT_FDCWD, folder.c_str(), 0, STATX_UID, &status) != 0)
    return true;
  struct stat parent{};
  return stat(folder.parent_path().c_str(), &parent) == 0 &&
         parent.st_dev == makedev(status.stx_dev_major, status.stx_dev_minor) &&
         !(status.stx_attributes & STATX_ATTR_MOUNT_ROOT) &&
         status.stx_uid == geteuid() && !isSameFile(folder, ".") &&
         access(folder.parent_path().c_str(), W_OK) == 0;
}

Workspace::Workspace(fs::path where, fs::path name)
    : target(std::move(where)), shownAs(std::move(name)) {
  std::string pattern =
      (isReplaceable(target) ? target.parent_path() : target) /
      (getPrefix(target) + "XXXXXX");
  if (!mkdtemp(pattern.data()))
    throw cannotWrite(shownAs, errno);
  path = pattern;
  lock = openFolder(path);
  flock(lock.get(), LOCK_EX);
}

Workspace::~Workspace() { clearWorkspace(path, target); }

fs::path Workspace::getNewFolder() const { return path / newFolder; }

void Workspace::setDisposable(const std::set<std::string> &names) const {
  std::string text;
  for (const std::string &name : names)
    text.append(name).push_back('\0');
  // A list that is cut off would send files that are not the user's back.
  fs::path partial = path / "partial";
  SizedFile file(partial, shownAs, std::ssize(text), S_IRUSR | S_IWUSR);
  file.write(0, text.data(), std::ssize(text));
  file.close();
  if (rename(partial.c_str(), (path / listFile).c_str()) != 0)
    throw cannotWrite(shownAs, errno);
  flushFolder(path, shownAs);
}

} // namespace diecast
