// Writes and reads an artifact's folder.

#include "diecast/Artifact/Artifact.h"

#include "Artifact/ScheduleJson.h"
#include "diecast/Artifact/GpuABI.h"
#include "diecast/Artifact/Verify.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Files.h"
#include "diecast/Support/Text.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <unistd.h>

#include <iomanip>
#include <list>

namespace fs = std::filesystem;

namespace diecast {

constexpr const char *formatName = "diecast-artifact";
constexpr int64_t newestVersion = 3;

namespace {

/// A file beside the schedule.
struct SideFile {
  const char *name;
  /// Of its checksum.
  const char *key;
  std::string Artifact::*bytes;
  /// Empty for a file of any target.
  std::optional<bool> forGpu;
  bool optional = false;

  bool suits(const Artifact &artifact) const;
  bool isPartOf(const Artifact &artifact) const;
};

constexpr SideFile sideFiles[] = {
    {libraryFileName, "library", &Artifact::library, /*forGpu=*/false},
    {ptxFileName, "ptx", &Artifact::library, /*forGpu=*/true},
    {cubinFileName, "cubin", &Artifact::cubin, /*forGpu=*/true,
     /*optional=*/true},
    {constantsFileName, "constants", &Artifact::constants, std::nullopt,
     /*optional=*/true}};

} // namespace

static bool isForGpu(const Artifact &artifact) {
  return bool(gpuabi::findTarget(artifact.schedule.target));
}

/// The oldest that can hold the artifact, so that older runtimes can read it.
/// Version 2 added GPU targets, `:block`, mxfp8, experts and constants, and
/// version 3 what training needs.
static int64_t getVersion(const Artifact &artifact) {
  if (!artifact.schedule.reductions.empty() ||
      std::ranges::any_of(artifact.schedule.parameters,
                          [](const schedule::Parameter &parameter) {
                            return parameter.copyOf.has_value();
                          }))
    return 3;
  auto isNew = [](Format format) {
    return format.scaling == Scaling::Block || format.isMx();
  };
  for (const schedule::Parameter &parameter : artifact.schedule.parameters)
    if (isNew(parameter.storage.format) || isNew(parameter.gather.format))
      return 2;
  for (const schedule::Step &step : artifact.schedule.steps)
    if (auto *gemm = std::get_if<schedule::FusedGemm>(&step);
        gemm && gemm->experts)
      return 2;
  return isForGpu(artifact) || !artifact.constants.empty() ? 2 : 1;
}

bool SideFile::suits(const Artifact &artifact) const {
  return !forGpu || *forGpu == isForGpu(artifact);
}

bool SideFile::isPartOf(const Artifact &artifact) const {
  return suits(artifact) && !(optional && (artifact.*bytes).empty());
}

static std::string getChecksum(std::string_view bytes) {
  return concat(std::hex, std::setfill('0'), std::setw(16),
                XXH64(bytes.data(), bytes.size(), /*seed=*/0));
}

/// Every list's items go on lines of their own, so that it can be read and
/// compared.
static std::string printDocument(const Artifact &artifact) {
  Json schedule = schedule::toJson(artifact.schedule);
  Json checksums = {{"schedule", getChecksum(printJson(schedule))}};
  for (const SideFile &file : sideFiles)
    if (file.isPartOf(artifact))
      checksums[file.key] = getChecksum(artifact.*file.bytes);
  std::string text = concat(
      R"({"format": ")", formatName, R"(", "version": )", getVersion(artifact),
      ",\n\"checksums\": ", printJson(checksums), ",\n\"schedule\": {");
  for (const auto &[key, value] : schedule.items()) {
    text += concat(text.ends_with('{') ? "" : ",", "\n\"", key, "\": ");
    if (!value.is_array() || value.empty()) {
      text += printJson(value);
      continue;
    }
    for (const Json &item : value)
      text += (&item == &value.front() ? "[\n  " : ",\n  ") + printJson(item);
    text += "]";
  }
  return text + "}}\n";
}

/// The schedule.json of the artifact in `folder`, or nothing. It is not parsed,
/// since compiling again must replace a damaged one too.
static std::string readEarlierDocument(const fs::path &folder) {
  if (std::error_code code;
      !fs::is_regular_file(folder / scheduleFileName, code))
    return "";
  std::string text = readFile(folder / scheduleFileName);
  return text.find(formatName) == std::string::npos ? "" : text;
}

static void writeFiles(const Artifact &artifact, const fs::path &folder) {
  std::string earlier = readEarlierDocument(folder);
  std::list<OutputFile> files;
  auto write = [&](const char *name, std::string_view bytes) {
    if (std::error_code code;
        earlier.empty() && fs::exists(folder / name, code))
      throw Error(concat("'", (folder / name).string(),
                         "' is not part of an artifact, and would be "
                         "replaced; remove it or choose another folder"));
    files.emplace_back(folder / name).append(bytes);
  };
  write(scheduleFileName, printDocument(artifact));
  for (const SideFile &file : sideFiles)
    if (file.isPartOf(artifact))
      write(file.name, artifact.*file.bytes);
  // If the process is killed between two of them, a checksum shows it.
  std::ranges::for_each(files, &OutputFile::commit);
  for (const SideFile &file : sideFiles)
    if (!file.isPartOf(artifact) &&
        earlier.find(concat('"', file.key, "\":")) != std::string::npos)
      unlink((folder / file.name).c_str());
}

void writeArtifact(const Artifact &artifact, const fs::path &folder) {
  schedule::verify(artifact.schedule);
  std::error_code code;
  std::vector<fs::path> created;
  for (fs::path path = folder;
       !path.empty() && !fs::exists(path, code) && path != path.parent_path();
       path = path.parent_path())
    created.push_back(path);
  try {
    if (fs::create_directories(folder, code); code)
      throw Error(concat("cannot create the folder '", folder.string(),
                         "': ", printSystemError(code.value())));
    writeFiles(artifact, folder);
  } catch (...) {
    for (const fs::path &path : created)
      rmdir(path.c_str());
    throw;
  }
}

Artifact readArtifact(const fs::path &folder) {
  fs::path path = folder / scheduleFileName;
  if (std::error_code code; !fs::exists(path, code))
    throw Error(concat("'", folder.string(), "' is not an artifact: it has no ",
                       scheduleFileName, "; make one with `diecast compile`"));
  std::string text = readFile(path);
  Artifact artifact;
  int64_t version = 0;
  try {
    Json document = parseJson(text);
    if (!document.is_object() || document["format"] != formatName)
      throw Error(concat("expected the format '", formatName, "'"));
    version = getInteger(document["version"]).value_or(0);
    if (version < 1)
      throw Error("expected a format version");
    if (version <= newestVersion) {
      Json &checksums = document["checksums"];
      if (!checksums.is_object() ||
          checksums["schedule"] != getChecksum(printJson(document["schedule"])))
        throw Error(concat(scheduleFileName, " does not match its checksum"));
      artifact.schedule = schedule::fromJson(document["schedule"]);
      for (const SideFile &file : sideFiles) {
        if (!file.suits(artifact) ||
            (file.optional && !checksums.contains(file.key)))
          continue;
        artifact.*file.bytes = readFile(folder / file.name);
        if (checksums[file.key] != getChecksum(artifact.*file.bytes))
          throw Error(concat(file.name, " does not match its checksum"));
      }
      if (version != getVersion(artifact))
        throw Error(concat("expected version ", getVersion(artifact),
                           " for this schedule, found ", version));
    }
  } catch (const Error &error) {
    throw Error(concat("the artifact '", folder.string(), "' is damaged: ",
                       error.what(), "; compile the model again"));
  }
  if (version > newestVersion)
    throw Error(concat("the artifact '", folder.string(),
                       "' has format version ", version,
                       ", and this Diecast reads up to version ", newestVersion,
                       "; upgrade Diecast or compile the model again"));
  schedule::verify(artifact.schedule);
  return artifact;
}

} // namespace diecast
