// Writes a checkpoint's folder whole or not at all.

#include "OutputFolder.h"

#include "diecast/Support/Access.h"
#include "diecast/Support/Folders.h"
#include "diecast/Support/Text.h"

#include <algorithm>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

namespace fs = std::filesystem;

namespace diecast {

/// An index says whose the other files are, so it outlasts them.
static std::vector<std::string>
putIndexLast(const std::set<std::string> &files) {
  std::vector<std::string> names(files.begin(), files.end());
  std::ranges::partition(names, std::not_fn(isEntryPoint));
  return names;
}

/// The folders on the way to these files, the outermost first. That one is "".
static std::set<fs::path> listFolders(const std::set<std::string> &files) {
  std::set<fs::path> folders;
  for (fs::path name : files)
    while (!name.empty())
      folders.insert(name = name.parent_path());
  return folders;
}

/// Also clears what killed runs left, which can bring files back to it.
static fs::path findTarget(const fs::path &path) {
  std::error_code code;
  fs::path target = fs::weakly_canonical(fs::absolute(path, code), code);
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
  if (fs::create_directories(target.parent_path(), code); code)
    throw cannotWrite(path, code.value());
  Workspace::clearLeftovers(target);
  return target;
}

OutputFolder::OutputFolder(fs::path name, const std::set<std::string> &files,
                           const fs::path &source,
                           std::span<const fs::path> weights,
                           std::span<const fs::path> inputs)
    : path(std::move(name)), target(findTarget(path)), earlier(target, path),
      workspace(target, path), staged(workspace.getNewFolder()) {
  for (const std::string &file : files)
    checksums.try_emplace(file);
  checkInputs(weights, inputs);
  workspace.setDisposable(files);
  for (const fs::path &folder : listFolders(files)) {
    mode_t denied = getDeniedAccess(source / folder, staged.parent_path());
    if (mkdir((staged / folder).c_str(), 0777 & ~denied) != 0)
      throw cannotWrite(path / folder, errno);
  }
}

void OutputFolder::checkInputs(std::span<const fs::path> weights,
                               std::span<const fs::path> inputs) const {
  auto check = [&](const fs::path &file, bool mayLieInside) {
    // A file lies in the folder if its name does, or what that links to.
    std::error_code code;
    for (const fs::path &place :
         {fs::canonical(fs::absolute(file, code).parent_path(), code) /
              file.filename(),
          fs::canonical(file, code)})
      if (std::string name = place.lexically_relative(target);
          fs::exists(place, code) &&
          (checksums.contains(name) || earlier.getFiles().contains(name) ||
           (!mayLieInside &&
            fs::equivalent(place.parent_path(), target, code))))
        throw Error(concat(
            "writing '", path.string(), "' would replace '", file.string(),
            "', an input of this command; choose another folder"));
  };
  for (const fs::path &file : weights)
    check(file, /*mayLieInside=*/false);
  for (const fs::path &file : inputs)
    check(file, /*mayLieInside=*/true);
}

SizedFile OutputFolder::create(const std::string &name, int64_t bytes,
                               std::span<const fs::path> origins,
                               mode_t mode) const {
  for (const fs::path &origin : origins)
    mode &= ~getDeniedAccess(origin, staged);
  return {staged / name, path / name, bytes, mode};
}

void OutputFolder::finish(const std::string &name, SizedFile &file) {
  // The disk works while the checksum is computed.
  file.startFlush();
  checksums[name] = computeChecksum(staged / name);
  file.close();
}

void OutputFolder::write(const std::string &name, std::string_view contents,
                         std::span<const fs::path> origins) {
  SizedFile file = create(name, std::ssize(contents), origins);
  file.write(0, contents.data(), std::ssize(contents));
  finish(name, file);
}

bool OutputFolder::exchange(const std::set<std::string> &removed) const {
  struct stat before{}, after{};
  if (stat(target.c_str(), &before) != 0)
    return rename(staged.c_str(), target.c_str()) == 0;
  if (workspace.isInsideTarget() || stat(staged.c_str(), &after) != 0 ||
      before.st_gid != after.st_gid)
    return false;
  // A link keeps another's file in place throughout. What takes no link, such
  // as a folder, returns when the workspace is cleared.
  for (const std::string &name : listNames(target))
    if (!removed.contains(name))
      std::ignore = link((target / name).c_str(), (staged / name).c_str());
  return renameat2(AT_FDCWD, staged.c_str(), AT_FDCWD, target.c_str(),
                   RENAME_EXCHANGE) == 0;
}

void OutputFolder::moveFiles(const std::set<std::string> &removed,
                             const std::set<std::string> &added) const {
  fs::path old = workspace.getOldFolder();
  std::vector<std::pair<fs::path, fs::path>> moves;
  for (const std::string &name : putIndexLast(removed))
    moves.emplace_back(target / name, old / name);
  // The new index comes before its files, which are then never strangers. Until
  // the last has come, a reader is told that one is missing.
  for (std::vector<std::string> names = putIndexLast(added); !names.empty();
       names.pop_back())
    moves.emplace_back(staged / names.back(), target / names.back());
  std::error_code code;
  for (size_t done = 0; done < moves.size(); ++done) {
    const auto &[from, to] = moves[done];
    if (fs::create_directories(to.parent_path(), code))
      copyAccess(from.parent_path(), to.parent_path());
    if (rename(from.c_str(), to.c_str()) == 0)
      continue;
    int cause = errno;
    while (done-- > 0)
      fs::rename(moves[done].second, moves[done].first, code);
    throw cannotWrite(path, cause);
  }
  for (const std::string &name : removed)
    removeEmptyParents(target, name);
  for (const fs::path &folder : listFolders(added))
    flushFolder(target / folder, path);
}

std::set<std::string> OutputFolder::commit(const std::string &indexName,
                                           const Json &index) {
  Replacement plan = earlier.plan(checksums);
  write(indexName, printIndex(index, indexName, checksums), {});

  std::set<std::string> added;
  for (const auto &[name, checksum] : checksums)
    if (!plan.kept.contains(name))
      added.insert(name);
    else if (unlink((staged / name).c_str()) != 0)
      throw cannotWrite(path / name, errno);
  for (const std::string &name : added)
    copyAccess(target / name, staged / name);
  // Shards have other names when their number changes.
  std::set<std::string> shards;
  for (const Json &shard : index["weight_map"])
    shards.insert(shard.get<std::string>());
  for (const std::string &shard : shards)
    if (!plan.removed.contains(shard))
      copyAccess(earlier.findShard(), staged / shard);
  for (const fs::path &folder : listFolders(added)) {
    if (std::error_code code;
        fs::is_directory(target / folder, code) && !workspace.isInsideTarget())
      copyAccess(target / folder, staged / folder);
    flushFolder(staged / folder, path);
  }

  std::set<std::string> disposable = added;
  disposable.insert(plan.removed.begin(), plan.removed.end());
  workspace.setDisposable(disposable);
  if (exchange(plan.removed))
    flushFolder(target.parent_path(), path);
  else
    moveFiles(plan.removed, added);
  return plan.kept;
}

} // namespace diecast
