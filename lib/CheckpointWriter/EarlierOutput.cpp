// Tells which files in a folder an earlier conversion wrote, and which of those
// have been edited since.

#include "EarlierOutput.h"

#include "diecast/Checkpoint/Config.h"
#include "diecast/Checkpoint/Header.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Files.h"
#include "diecast/Support/Folders.h"
#include "diecast/Support/Text.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <iomanip>
#include <utility>

namespace fs = std::filesystem;

namespace diecast {

/// In an index's `metadata`.
constexpr const char *filesKey = "diecast_files";
constexpr const char *checksumsKey = "diecast_checksums";

static std::string printChecksum(uint64_t hash) {
  return concat(std::hex, std::setfill('0'), std::setw(16), hash);
}

std::string computeChecksum(const fs::path &file) {
  constexpr int64_t chunkBytes = 1 << 18;
  InputFile input(file);
  std::vector<char> chunk(chunkBytes);
  XXH64_state_t state;
  XXH64_reset(&state, /*seed=*/0);
  for (int64_t at = 0; at < input.getSize(); at += chunkBytes) {
    int64_t count = std::min(input.getSize() - at, chunkBytes);
    input.read(at, count, chunk.data());
    XXH64_update(&state, chunk.data(), count);
  }
  return printChecksum(XXH64_digest(&state));
}

/// An index holds its own checksum, so that is of all the rest.
static std::string computeIndexChecksum(Json index, const std::string &name) {
  index["metadata"][checksumsKey].erase(name);
  std::string text = printJson(index);
  return printChecksum(XXH64(text.data(), text.size(), /*seed=*/0));
}

std::string printIndex(Json index, const std::string &name, Checksums files) {
  files.try_emplace(name);
  Json &metadata = index["metadata"];
  for (const auto &file : files)
    metadata[filesKey].push_back(file.first);
  metadata[checksumsKey] = files;
  std::string own = computeIndexChecksum(index, name);
  metadata[checksumsKey][name] = own;
  return index.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

bool holdsFile(const fs::path &folder, const std::string &name) {
  std::error_code code;
  fs::path path = folder / name;
  fs::file_status status = fs::symlink_status(path, code);
  return fs::exists(status) && !fs::is_directory(status) &&
         fs::path(name).is_relative() &&
         fs::canonical(path.parent_path(), code) == path.parent_path();
}

EarlierOutput::EarlierOutput(fs::path where, fs::path name)
    : folder(std::move(where)), shownAs(std::move(name)) {
  for (const std::string &index : listNames(folder)) {
    if (!index.ends_with(indexSuffix))
      continue;
    try {
      readIndex(index);
    } catch (const std::exception &) {
      // Another program wrote this index.
      continue;
    }
  }
}

void EarlierOutput::readIndex(const std::string &name) {
  const Json index =
      parseJson(readJsonText(folder / name, maxHeaderBytes), maxTensors);
  const Json &metadata = index.at("metadata");
  auto listed = metadata.at(filesKey).get<std::set<std::string>>();
  auto checksums = metadata.value(checksumsKey, Checksums());
  std::set<std::string> mapped;
  for (const Json &shard : index.at("weight_map"))
    mapped.insert(shard.get<std::string>());
  if (checksums.empty() ? std::ranges::includes(listed, mapped)
                        : checksums[name] == computeIndexChecksum(index, name))
    intactIndexes.insert(name);
  shards.merge(mapped);
  for (const std::string &file : listed)
    files[file] = checksums[file];
}

fs::path EarlierOutput::findShard() const {
  for (const std::string &name : shards)
    if (holdsFile(folder, name))
      return folder / name;
  return {};
}

const std::string &EarlierOutput::getChecksum(const std::string &name) {
  std::error_code code;
  auto &[time, checksum] = seen[name];
  if (fs::file_time_type now = fs::last_write_time(folder / name, code);
      checksum.empty() || now != time) {
    time = now;
    checksum = fs::is_regular_file(folder / name, code)
                   ? computeChecksum(folder / name)
                   : "no file";
  }
  return checksum;
}

bool EarlierOutput::isUnedited(const std::string &name) {
  auto file = files.find(name);
  if (file == files.end())
    return false;
  if (intactIndexes.contains(name))
    return true;
  if (isEntryPoint(name))
    return false;
  if (!file->second.empty())
    return file->second == getChecksum(name);
  // With no checksum, times decide: the shards were written last.
  std::error_code code;
  return std::ranges::any_of(shards, [&](const std::string &shard) {
    return fs::last_write_time(folder / name, code) <=
           fs::last_write_time(folder / shard, code);
  });
}

void EarlierOutput::refuse(const std::string &name) const {
  throw Error(concat("'", shownAs.string(), "' holds '", name, "', which ",
                     files.contains(name)
                         ? "has changed since `diecast convert` wrote it"
                         : "`diecast convert` did not write",
                     "; choose another folder, or move or remove that file"));
}

/// A folder may be where a file is to go, or a file or link where a folder is.
void EarlierOutput::checkWayIsFree(const std::string &name,
                                   const Replacement &plan) const {
  std::error_code code;
  if (fs::is_directory(fs::symlink_status(folder / name, code)))
    refuse(name);
  for (fs::path part = name; !(part = part.parent_path()).empty();)
    if (holdsFile(folder, part) && !plan.removed.contains(part))
      refuse(part);
}

Replacement EarlierOutput::plan(const Checksums &fresh) {
  std::set<std::string> names;
  for (const Checksums *each : {&std::as_const(files), &fresh})
    for (const auto &file : *each)
      if (holdsFile(folder, file.first))
        names.insert(file.first);

  Replacement plan;
  for (const std::string &name : names) {
    auto was = files.find(name);
    auto next = fresh.find(name);
    bool isWritten = next != fresh.end() && !next->second.empty();
    // An edit can stay if this run would write what the edit was made to. A
    // clone of a repository has a .gitattributes of its own.
    bool canStay =
        isWritten && (was != files.end() ? was->second == next->second
                                         : name == ".gitattributes");
    if (isUnedited(name) || (isWritten && next->second == getChecksum(name)))
      plan.removed.insert(name);
    else if (canStay && !shards.contains(name))
      plan.kept.insert(name);
    // Left in place, these would describe weights that are gone.
    else if (next != fresh.end() || shards.contains(name) ||
             name == configFileName)
      refuse(name);
  }
  for (const auto &file : fresh)
    checkWayIsFree(file.first, plan);
  for (const std::string &name : listNames(folder))
    if (isEntryPoint(name) && !plan.removed.contains(name))
      refuse(name);
  return plan;
}

bool isEntryPoint(const std::string &name) {
  return (name.ends_with(indexSuffix) && !name.starts_with('.') &&
          name.find('/') == std::string::npos) ||
         name == "model.safetensors" ||
         name == "diffusion_pytorch_model.safetensors";
}

} // namespace diecast
