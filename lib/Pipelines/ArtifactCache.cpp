// Keeps compiled artifacts in a folder, by a hash of what they were made from.

#include "ArtifactCache.h"

#include "diecast/Support/Error.h"
#include "diecast/Support/Temporaries.h"
#include "mlir/Bytecode/BytecodeWriter.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/raw_sha1_ostream.h"
#include "llvm/TargetParser/Host.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/stat.h>

using namespace mlir;
using namespace diecast;
namespace fs = std::filesystem;

constexpr uintmax_t maxCacheBytes = 1 << 30;
constexpr const char *entrySuffix = ".diecast";

/// The size and time of the program or library that holds this code, since a
/// version does not tell two builds apart.
static LogicalResult describeCompiler(raw_ostream &out) {
  Dl_info symbol{};
  link_map *holder = nullptr;
  if (!dladdr1(&maxCacheBytes, &symbol, reinterpret_cast<void **>(&holder),
               RTLD_DL_LINKMAP))
    return failure();
  llvm::sys::fs::file_status file;
  if (status(*holder->l_name ? holder->l_name : "/proc/self/exe", file))
    return failure();
  out << file.getSize() << ' '
      << file.getLastModificationTime().time_since_epoch().count();
  return success();
}

/// What the back ends read beside the IR.
static void describeMachine(raw_ostream &out) {
  for (StringRef variable : {"DIECAST_ISA", "CUDA_HOME", "CUDA_PATH"})
    out << '\n' << llvm::sys::Process::GetEnv(variable).value_or("");
  out << '\n' << llvm::sys::getProcessTriple();
  llvm::StringMap<bool> features = llvm::sys::getHostCPUFeatures();
  auto names = llvm::to_vector(features.keys());
  llvm::sort(names);
  for (StringRef name : names)
    out << (features[name] ? '+' : '-') << name;
}

CacheEntry::CacheEntry(ModuleOp module, const PipelineOptions &options) {
  llvm::raw_sha1_ostream key;
  if (options.cache.empty() || failed(describeCompiler(key)))
    return;
  describeMachine(key);
  key << '\n'
      << options.target << ' ' << options.ranks << ' ' << options.fuse << ' '
      << options.assemble << '\n';
  if (succeeded(writeBytecodeToFile(module, key)))
    folder = fs::path(options.cache) /
             (llvm::toHex(key.sha1(), /*LowerCase=*/true) + entrySuffix);
}

std::optional<Artifact> CacheEntry::find() const {
  if (folder.empty())
    return std::nullopt;
  try {
    Artifact artifact = readArtifact(folder);
    std::error_code ignored;
    last_write_time(folder, fs::file_time_type::clock::now(), ignored);
    return artifact;
  } catch (const Error &) {
    return std::nullopt;
  }
}

/// Only these are removed, should the folder hold anything else.
static bool isEntry(const fs::directory_entry &entry) {
  constexpr size_t keyDigits = 40;
  std::string key = entry.path().stem();
  return entry.path().extension() == entrySuffix && key.size() == keyDigits &&
         llvm::all_of(key, llvm::isHexDigit) &&
         is_directory(entry.symlink_status());
}

/// Throws if another process removes an entry meanwhile.
static void prune(const fs::path &cache) {
  std::vector<std::pair<fs::file_time_type, fs::path>> entries;
  // This closes entries that are open to others, and passes over those of other
  // users, whose mode it cannot set.
  for (const fs::directory_entry &entry : fs::directory_iterator(cache))
    if (isEntry(entry) && chmod(entry.path().c_str(), S_IRWXU) == 0)
      entries.emplace_back(entry.last_write_time(), entry.path());
  llvm::sort(entries, std::greater());
  uintmax_t bytes = 0;
  for (const fs::path &entry : llvm::make_second_range(entries)) {
    for (const fs::directory_entry &file : fs::directory_iterator(entry))
      bytes += file.file_size();
    if (bytes > maxCacheBytes)
      remove_all(entry);
  }
}

void CacheEntry::keep(const Artifact &artifact) const {
  if (folder.empty())
    return;
  try {
    // An artifact holds the values that were in the IR, so an entry is private.
    create_directories(folder.parent_path());
    TemporaryFolder staged(folder.parent_path());
    writeArtifact(artifact, staged.getPath());
    for (const fs::path &file : fs::directory_iterator(staged.getPath()))
      permissions(file, fs::perms::owner_read | fs::perms::owner_write);
    // If there is an entry, it is damaged.
    remove_all(folder);
    fs::rename(staged.getPath(), folder);
    prune(folder.parent_path());
  } catch (const std::runtime_error &) {
    // The artifact is good without a cache, as on a full or read-only disk.
    return;
  }
}
