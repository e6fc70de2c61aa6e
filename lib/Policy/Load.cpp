// Loads a policy, with the files and presets that it extends.

#include "Parse.h"
#include "YamlLimits.h"
#include "diecast/Support/Spelling.h"
#include "diecast/Support/Text.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FileSystem.h"

#include <filesystem>
#include <map>

using llvm::StringRef;
namespace fs = std::filesystem;

namespace diecast::policy {

/// The files under presets/, by name.
static const std::map<std::string, std::string> presets = {
#include "Presets.inc"
};

/// A folder does not hide a preset: a model is often exported to `wan`.
static bool isFile(const fs::path &path) {
  std::error_code ignored;
  return fs::exists(path, ignored) && !fs::is_directory(path, ignored);
}

/// Advice on a name that is no preset, and no file in `folder`.
static std::string advise(const std::string &name, const fs::path &folder) {
  auto names = llvm::to_vector(llvm::make_first_range(presets));
  std::vector<std::string> candidates(names.begin(), names.end());
  fs::path subfolder = fs::path(name).parent_path();
  std::error_code error;
  for (fs::directory_iterator it(folder / subfolder / ".", error), end;
       !error && it != end; it.increment(error))
    if (llvm::is_contained({".yaml", ".yml", ".json"},
                           it->path().extension().string()))
      candidates.push_back(subfolder / it->path().filename());
  llvm::sort(candidates);
  std::string nearest = *findNearest(name, candidates), advice;
  std::string stem = fs::path(name).stem();
  // Counting edits finds no preset from `rl.yaml`, or from `fp8`.
  for (const std::string &preset : names)
    if (preset == stem || preset.starts_with(name))
      nearest = preset;
  // A missing file may be far from everything, and then gets no guess.
  std::string other = fs::path(nearest).stem();
  bool isPath = name.find_first_of("./") != std::string::npos;
  if (!isPath || StringRef(stem).edit_distance_insensitive(other) <=
                     std::max<size_t>(2, stem.size() / 3))
    advice = concat("; the nearest is '", nearest, "'");
  if (!isPath)
    advice += ", and the presets are " + llvm::join(names, ", ");
  return advice;
}

/// Stops once it has too much: a pipe may never end, and the file may be a
/// checkpoint that was passed by mistake.
static llvm::ErrorOr<std::string> readPolicyFile(const fs::path &path) {
  llvm::sys::fs::file_t file = llvm::sys::fs::kInvalidFile;
  if (std::error_code error =
          llvm::sys::fs::openFileForRead(path.c_str(), file))
    return error;
  llvm::scope_exit close([&] { std::ignore = llvm::sys::fs::closeFile(file); });
  std::string text;
  for (char chunk[1 << 14]; text.size() <= maxPolicyBytes;) {
    llvm::Expected<size_t> count = llvm::sys::fs::readNativeFile(file, chunk);
    if (!count)
      return llvm::errorToErrorCode(count.takeError());
    if (*count == 0)
      break;
    text.append(chunk, *count);
  }
  return text;
}

namespace {

struct Source {
  /// What messages call it.
  std::string file;
  std::string text;
  bool isPreset = false;
  bool isEmbedded = false;
};

class Loader {
public:
  /// `folder` is where a relative name is looked for; without one it must be a
  /// preset. A fault is reported at `place`.
  void load(const std::string &name, const std::optional<fs::path> &folder,
            const Place &place);
  void add(const Source &source, const Place &place);

  llvm::Expected<Policy> finish() {
    if (llvm::Error error = faults.take())
      return error;
    return std::move(policy);
  }

private:
  struct Open {
    std::string identity;
    std::string file;
  };

  /// The files that are being loaded, the outermost first.
  std::vector<Open> open;
  llvm::StringSet<> seen;
  size_t numBases = 0;
  Policy policy;
  Faults faults;
};

} // namespace

void Loader::load(const std::string &name,
                  const std::optional<fs::path> &folder, const Place &place) {
  fs::path path = folder.value_or("") / name;
  if (presets.contains(name) && !(folder && isFile(path)))
    return add({concat("presets/", name, ".yaml"), presets.at(name), true},
               place);
  if (!folder)
    return faults.add(
        place, concat("expected a preset in 'extends', found '", name,
                      "'; a policy inside IR reads no file, so copy that "
                      "file's rules into it, or use one of ",
                      llvm::join(llvm::make_first_range(presets), ", ")));

  llvm::ErrorOr<std::string> text = readPolicyFile(path);
  if (text) {
    policy.files.push_back(path);
    return add({path, *text}, place);
  }
  bool isMissing = text.getError() == std::errc::no_such_file_or_directory;
  faults.add(place, concat("cannot read the policy",
                           open.empty() ? "" : " '" + path.string() + "'", ": ",
                           printSystemError(text.getError().value()),
                           isMissing ? advise(name, *folder) : ""));
}

void Loader::add(const Source &source, const Place &place) {
  constexpr size_t maxDepth = 64, maxBases = 1024;
  if (source.text.size() > maxPolicyBytes)
    return faults.add({source.file},
                      concat("expected a policy of at most ",
                             maxPolicyBytes >> 20,
                             " MiB, found more; check that this is the right "
                             "file, and use patterns for many names"));
  std::error_code error;
  std::string identity = fs::canonical(source.file, error);
  if (source.isPreset || error)
    identity = source.file;

  if (auto first = std::ranges::find(open, identity, &Open::identity);
      first != open.end()) {
    std::string cycle;
    for (const Open &link : llvm::make_range(first, open.end()))
      cycle += link.file + " -> ";
    return faults.add(place, "'extends' forms a cycle: " + cycle + source.file +
                                 "; remove one of these links");
  }
  if (open.size() > maxDepth)
    return faults.add(place, concat("expected at most ", maxDepth,
                                    " nested 'extends'; flatten them"));
  // Applying a shared base again would undo the file that extended it first.
  if (!seen.insert(identity).second)
    return;

  PolicyFile parsed = parseFile(source.text, source.file, faults);
  if (parsed.bases.size() > maxBases - numBases)
    return faults.add(parsed.bases[maxBases - numBases].place,
                      concat("expected at most ", maxBases,
                             " entries of 'extends' in all files, found more; "
                             "merge some of the files"));
  numBases += parsed.bases.size();
  std::optional<fs::path> folder;
  if (!source.isPreset && !source.isEmbedded)
    folder = fs::path(source.file).parent_path();
  open.push_back({identity, source.file});
  for (const PolicyFile::Base &base : parsed.bases)
    load(base.name, folder, base.place);
  open.pop_back();
  for (Rule &rule : parsed.rules) {
    rule.inPreset = source.isPreset;
    policy.rules.push_back(std::make_shared<Rule>(std::move(rule)));
  }
}

llvm::Expected<Policy> parsePolicy(StringRef text, StringRef file) {
  Loader loader;
  loader.add({file.str(), text.str()}, {file.str()});
  return loader.finish();
}

llvm::Expected<Policy> parseEmbeddedPolicy(StringRef text, StringRef name) {
  Loader loader;
  loader.add({.file = name.str(), .text = text.str(), .isEmbedded = true},
             {name.str()});
  return loader.finish();
}

llvm::Expected<Policy> loadPolicy(StringRef file) {
  Loader loader;
  loader.load(file.str(), fs::path(), {file.str()});
  return loader.finish();
}

} // namespace diecast::policy
