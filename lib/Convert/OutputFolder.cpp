// Writes a checkpoint's folder whole or not at all.

#include "Convert/OutputFolder.h"

#include "Checkpoint/Header.h"
#include "Support/Folders.h"
#include "Support/Json.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Files.h"
#include "diecast/Support/Text.h"

#include <algorithm>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

namespace fs = std::filesystem;

namespace diecast {

/// In a workspace: the output, and where the earlier files move out to.
constexpr const char *newFolder = "new";
constexpr const char *oldFolder = "old";

/// The files in `folder` that an earlier run wrote.
static std::set<std::string> listOwned(const fs::path &folder) {
  std::set<std::string> present = listNames(folder), owned;
  for (const std::string &index : present) {
    if (!index.ends_with(indexSuffix))
      continue;
    std::vector<std::string> listed;
    try {
      listed =
          parseJson(readJsonText(folder / index, maxHeaderBytes), maxTensors)
              .at("metadata")
              .at(ownedFilesKey)
              .get<std::vector<std::string>>();
    } catch (const std::exception &) {
      continue;
    }
    std::error_code code;
    for (const std::string &name : listed)
      if (present.contains(name) && !fs::is_directory(folder / name, code))
        owned.insert(name);
  }
  return owned;
}

/// An index says whose the other files are, so it outlasts them.
static std::vector<std::string>
putIndexLast(const std::set<std::string> &files) {
  std::vector<std::string> names(files.begin(), files.end());
  std::ranges::partition(names, [](const std::string &name) {
    return !name.ends_with(indexSuffix);
  });
  return names;
}

static bool isSameEntry(const fs::path &a, const fs::path &b) {
  struct stat first{}, second{};
  return lstat(a.c_str(), &first) == 0 && lstat(b.c_str(), &second) == 0 &&
         first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

/// After an exchange its new folder is the earlier one, so anything there that
/// no run wrote goes back to `target`. What cannot go back is left.
static void clearWorkspace(const fs::path &workspace, const fs::path &target) {
  std::error_code code;
  fs::path folder = workspace / newFolder;
  for (const std::string &name : putIndexLast(listOwned(folder)))
    fs::remove(folder / name, code);
  for (const std::string &name : listNames(folder)) {
    if (isSameEntry(folder / name, target / name))
      fs::remove(folder / name, code);
    else if (!fs::exists(fs::symlink_status(target / name, code)))
      fs::rename(folder / name, target / name, code);
  }
  fs::remove(folder, code);
  if (!fs::exists(folder, code))
    fs::remove_all(workspace, code);
}

static Descriptor openFolder(const fs::path &folder) {
  return Descriptor(
      open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
}

static std::string getWorkspacePrefix(const fs::path &target) {
  constexpr size_t longest = 200;
  return concat(".", target.filename().string().substr(0, longest),
                ".diecast-convert-");
}

static void clearLeftovers(const fs::path &target) {
  for (const fs::path &parent : {target.parent_path(), target})
    for (const std::string &name : listNames(parent))
      if (name.starts_with(getWorkspacePrefix(target)))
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

OutputFolder::OutputFolder(fs::path name, std::set<std::string> allFiles,
                           std::span<const fs::path> weights,
                           std::span<const fs::path> inputs)
    : path(std::move(name)), files(std::move(allFiles)) {
  std::error_code code;
  target = fs::weakly_canonical(fs::absolute(path, code), code);
  if (code)
    throw cannotWrite(path, code.value());
  if (!target.has_filename())
    target = target.parent_path();
  if (fs::exists(fs::symlink_status(target, code)) &&
      !fs::is_directory(target, code))
    throw Error(concat("expected a folder for the output, found the file '",
                       path.string(), "'; choose another name"));
  if (fs::exists(target, code) && access(target.c_str(), R_OK | W_OK) != 0)
    throw cannotWrite(path, errno);
  checkInputs(weights, inputs);
  checkStrangers();
  if (fs::create_directories(target.parent_path(), code); code)
    throw cannotWrite(path, code.value());
  clearLeftovers(target);

  std::string pattern =
      (isReplaceable(target) ? target.parent_path() : target) /
      (getWorkspacePrefix(target) + "XXXXXX");
  if (!mkdtemp(pattern.data()))
    throw cannotWrite(path, errno);
  workspace = pattern;
  lock = openFolder(workspace);
  flock(lock.get(), LOCK_EX);
  if (fs::create_directory(workspace / newFolder, code); code) {
    rmdir(workspace.c_str());
    throw cannotWrite(path, code.value());
  }
}

OutputFolder::~OutputFolder() { clearWorkspace(workspace, target); }

void OutputFolder::checkInputs(std::span<const fs::path> weights,
                               std::span<const fs::path> inputs) const {
  // A file lies in the folder if its name does, or what that links to.
  auto findInside = [&](const fs::path &file) -> std::string {
    std::error_code code;
    for (const fs::path &place :
         {fs::absolute(file, code), fs::canonical(file, code)})
      if (fs::equivalent(place.parent_path(), target, code))
        return place.filename();
    return "";
  };
  auto refuse = [&](const fs::path &file) {
    return Error(concat("writing '", path.string(), "' would replace '",
                        file.string(),
                        "', an input of this command; choose another folder"));
  };
  for (const fs::path &file : weights)
    if (!findInside(file).empty())
      throw refuse(file);
  std::set<std::string> owned = listOwned(target);
  for (const fs::path &file : inputs)
    if (std::string name = findInside(file);
        files.contains(name) || owned.contains(name))
      throw refuse(file);
}

void OutputFolder::checkStrangers() const {
  std::set<std::string> owned = listOwned(target);
  for (const std::string &name : listNames(target)) {
    // A loader would take these in place of the new index.
    bool isRival = (name.ends_with(indexSuffix) && !name.starts_with('.')) ||
                   name == "model.safetensors" ||
                   name == "diffusion_pytorch_model.safetensors";
    if (!owned.contains(name) && (isRival || files.contains(name)))
      throw Error(concat("'", path.string(), "' holds '", name,
                         "', which `diecast convert` did not write; choose "
                         "another folder, or remove that file"));
  }
}

void OutputFolder::write(const std::string &name,
                         std::string_view contents) const {
  // An index that is cut off would list nothing.
  SizedFile file(workspace / "partial", path / name, std::ssize(contents));
  file.write(0, contents.data(), std::ssize(contents));
  file.close();
  if (rename((workspace / "partial").c_str(),
             (workspace / newFolder / name).c_str()) != 0)
    throw cannotWrite(path / name, errno);
}

SizedFile OutputFolder::create(const std::string &name, int64_t bytes) const {
  return {workspace / newFolder / name, path / name, bytes};
}

bool OutputFolder::exchange() const {
  fs::path folder = workspace / newFolder;
  struct stat status{};
  if (stat(target.c_str(), &status) != 0)
    return rename(folder.c_str(), target.c_str()) == 0;
  if (workspace.parent_path() == target ||
      chown(folder.c_str(), -1, status.st_gid) != 0 ||
      chmod(folder.c_str(), status.st_mode & 07777) != 0)
    return false;
  // A link keeps another's file in place throughout. What takes no link, such
  // as a folder, returns when the workspace is cleared.
  std::set<std::string> owned = listOwned(target);
  for (const std::string &name : listNames(target))
    if (!owned.contains(name))
      std::ignore = link((target / name).c_str(), (folder / name).c_str());
  return renameat2(AT_FDCWD, folder.c_str(), AT_FDCWD, target.c_str(),
                   RENAME_EXCHANGE) == 0;
}

void OutputFolder::moveFiles() const {
  std::vector<std::pair<fs::path, fs::path>> moves;
  for (const std::string &name : putIndexLast(listOwned(target)))
    moves.emplace_back(target / name, workspace / oldFolder / name);
  // The new index comes before its files, which are then never strangers. Until
  // the last has come, a reader is told that one is missing.
  for (std::vector<std::string> names = putIndexLast(files); !names.empty();
       names.pop_back())
    moves.emplace_back(workspace / newFolder / names.back(),
                       target / names.back());
  std::error_code code;
  fs::create_directory(workspace / oldFolder, code);
  for (size_t done = 0; done < moves.size(); ++done) {
    if (rename(moves[done].first.c_str(), moves[done].second.c_str()) == 0)
      continue;
    int cause = errno;
    while (done-- > 0)
      fs::rename(moves[done].second, moves[done].first, code);
    throw cannotWrite(path, cause);
  }
}

void OutputFolder::commit() {
  checkStrangers();
  if (!exchange())
    moveFiles();
}

} // namespace diecast
