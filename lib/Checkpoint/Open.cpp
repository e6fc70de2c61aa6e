// Opens a checkpoint given as a file, an index, a folder or tensors in memory.

#include "diecast/Checkpoint/Checkpoint.h"

#include "diecast/Checkpoint/Header.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Json.h"
#include "diecast/Support/Text.h"

#include <set>

namespace fs = std::filesystem;

namespace diecast {

using ShardOfTensor = std::map<std::string, std::string>;

static ShardOfTensor readIndex(const fs::path &index) {
  // A file that cannot be read needs no word on what an index is.
  InputFile readable(index);
  ShardOfTensor shards;
  try {
    Json json = parseJson(quoteNonFinite(readJsonText(index, maxHeaderBytes)),
                          maxTensors);
    auto map = json.find("weight_map");
    if (map == json.end() || !map->is_object())
      throw Error("expected an object 'weight_map'");
    for (const auto &[name, value] : map->items()) {
      fs::path shard = value.is_string() ? value.get<std::string>() : "";
      if (shard.empty() || shard.is_absolute() ||
          *shard.lexically_normal().begin() == "..")
        throw Error(concat("expected a file in the index's folder for '", name,
                           "', found ", printJson(value)));
      shards[name] = shard.lexically_normal();
    }
  } catch (const Error &error) {
    throw Error(concat("'", index.string(),
                       "' is not a safetensors index: ", error.what(),
                       "; correct it, or pass the model's folder or its "
                       "model.safetensors.index.json"));
  }
  return shards;
}

static void addIndex(Checkpoint &checkpoint, const fs::path &index) {
  ShardOfTensor shardOf = readIndex(index);
  std::set<std::string> shards;
  for (const auto &entry : shardOf)
    shards.insert(entry.second);

  checkpoint.listedFiles.push_back(index);
  for (const std::string &shard : shards) {
    fs::path path = index.parent_path() / shard;
    if (std::error_code code; !fs::exists(path, code))
      throw Error(concat("shard '", path.string(), "' is missing, though '",
                         index.string(), "' lists it; download it"));
    checkpoint.listedFiles.push_back(path);
    // Tensors that the index omits are kept: one may be a weight's scale.
    for (const FileTensor &tensor : openSafetensors(path))
      if (auto entry = shardOf.find(tensor.name);
          entry == shardOf.end() || entry->second == shard)
        checkpoint.tensors.emplace(tensor.name, tensor);
  }
  for (const auto &[name, shard] : shardOf)
    if (!checkpoint.tensors.contains(name))
      throw Error(concat("'", index.string(), "' puts tensor '", name, "' in '",
                         shard,
                         "', which does not hold it; download the "
                         "index and its shards again"));
}

static void addFile(Checkpoint &checkpoint, const fs::path &path) {
  for (const FileTensor &tensor : openSafetensors(path))
    checkpoint.tensors.emplace(tensor.name, tensor);
}

/// Sorted, and without hidden files, such as those that macOS adds to a copy.
static std::vector<std::string> listFiles(const fs::path &folder,
                                          std::string_view suffix) {
  std::vector<std::string> files;
  std::error_code code;
  for (const fs::directory_entry &entry : fs::directory_iterator(folder, code))
    if (std::string name = entry.path().filename();
        name.ends_with(suffix) && !name.starts_with('.'))
      files.push_back(entry.path());
  if (code)
    throw Error(concat("cannot list '", folder.string(),
                       "': ", printSystemError(code.value())));
  std::ranges::sort(files);
  return files;
}

/// The revision that `main` is in a Hugging Face cache, or the only one.
static fs::path chooseSnapshot(const fs::path &snapshots) {
  std::error_code code;
  if (fs::path ref = snapshots.parent_path() / "refs/main";
      fs::is_regular_file(ref, code)) {
    constexpr int64_t longest = 200;
    InputFile file(ref);
    std::string name = file.read(0, std::min(file.getSize(), longest));
    name = name.substr(0, name.find_first_of(" \r\n/"));
    if (name.empty() || !fs::is_directory(snapshots / name, code))
      throw Error(concat("'", ref.string(), "' names the snapshot '", name,
                         "', which is missing; download the model again, or "
                         "pass a folder under '",
                         snapshots.string(), "'"));
    return snapshots / name;
  }
  std::vector<std::string> revisions = listFiles(snapshots, "");
  if (revisions.size() != 1)
    throw Error(concat("expected one snapshot in '", snapshots.string(),
                       "', or a refs/main that chooses, found ",
                       printNames(revisions), "; pass the one to use"));
  return revisions.front();
}

/// Where a cache or a diffusers pipeline, which has no weights at its top,
/// keeps them. Empty for any other folder.
static fs::path findInnerFolder(const fs::path &folder) {
  std::error_code code;
  if (fs::is_directory(folder / "snapshots", code))
    return chooseSnapshot(folder / "snapshots");
  if (fs::path whole = fs::canonical(folder, code);
      whole.filename() == "snapshots")
    return chooseSnapshot(whole);
  std::vector<std::string> choices;
  bool isPipeline = fs::exists(folder / "model_index.json", code);
  for (const fs::path path : listFiles(folder, ""))
    if (std::string name = path.filename();
        isPipeline ? name.starts_with("transformer") || name == "unet"
                   : name.starts_with("models--"))
      choices.push_back(path);
  if (choices.size() > 1)
    throw Error(concat("'", folder.string(), "' holds several models: ",
                       printNames(choices), "; pass the one to use"));
  return choices.empty() ? "" : choices.front();
}

static void addFolder(Checkpoint &checkpoint, const fs::path &folder,
                      int depth = 0) {
  checkpoint.folder = folder;
  std::vector<std::string> indexes =
      listFiles(folder, ".safetensors.index.json");
  if (indexes.size() > 1)
    throw Error(concat("expected one index in '", folder.string(), "', found ",
                       printNames(indexes), "; pass the one to use"));
  if (indexes.size() == 1)
    return addIndex(checkpoint, indexes[0]);

  std::vector<std::string> files = listFiles(folder, ".safetensors");
  // The folder may have been compiled into, and those are not its weights.
  if (std::error_code code;
      files.size() > 1 && fs::exists(folder / "schedule.json", code))
    std::erase(files, (folder / "constants.safetensors").string());
  for (const std::string &file : files)
    addFile(checkpoint, file);
  if (!files.empty())
    return;
  // From a cache to a model, a snapshot and a denoiser; links could lead round.
  constexpr int deepest = 3;
  if (fs::path inner = depth < deepest ? findInnerFolder(folder) : "";
      !inner.empty())
    return addFolder(checkpoint, inner, depth + 1);
  // Opening one of these says what it is, and how to convert it.
  for (std::string_view suffix : {"model.bin", ".pt", ".pth", ".bin"})
    for (const std::string &file : listFiles(folder, suffix))
      openSafetensors(file);
  throw Error(concat("expected *.safetensors files in '", folder.string(),
                     "', found none; pass the folder that holds the weights"));
}

Checkpoint openCheckpoint(const fs::path &path) {
  Checkpoint checkpoint{.path = path,
                        .folder =
                            path.has_parent_path() ? path.parent_path() : "."};
  if (std::error_code code; fs::is_directory(path, code)) {
    addFolder(checkpoint, path);
  } else if (toLower(path.extension().string()) == ".json") {
    addIndex(checkpoint, path);
  } else {
    addFile(checkpoint, path);
    checkpoint.listedFiles.push_back(path);
  }
  return checkpoint;
}

Checkpoint viewAsCheckpoint(std::span<const TensorView> tensors) {
  Checkpoint checkpoint;
  for (const TensorView &tensor : tensors) {
    if (checkpoint.tensors.contains(tensor.name))
      throw Error(concat("expected one tensor named '", tensor.name,
                         "', found two; give each its own name"));
    checkpoint.tensors.emplace(tensor.name, viewAsFileTensor(tensor));
  }
  return checkpoint;
}

std::string Checkpoint::describe() const {
  return path.empty() ? "the given tensors" : concat("'", path.string(), "'");
}

} // namespace diecast
