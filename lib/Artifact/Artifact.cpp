// Writes and reads an artifact's folder.

#include "diecast/Artifact/Artifact.h"

#include "ScheduleJson.h"
#include "Upgrade.h"
#include "diecast/Artifact/Fingerprint.h"
#include "diecast/Artifact/GpuABI.h"
#include "diecast/Artifact/Origin.h"
#include "diecast/Artifact/Verify.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Files.h"
#include "diecast/Support/Folders.h"
#include "diecast/Support/Text.h"

#include <unistd.h>

#include <iomanip>
#include <list>

namespace fs = std::filesystem;

namespace diecast {

constexpr const char *formatName = "diecast-artifact";
/// Of the checksum of the IR, which an artifact may lack.
constexpr const char *modelKey = "model";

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

bool SideFile::suits(const Artifact &artifact) const {
  return !forGpu || *forGpu == isForGpu(artifact);
}

bool SideFile::isPartOf(const Artifact &artifact) const {
  return suits(artifact) && !(optional && (artifact.*bytes).empty());
}

static std::string getChecksum(std::string_view bytes) {
  return concat(std::hex, std::setfill('0'), std::setw(16), hashBytes(bytes));
}

/// Every list's items go on lines of their own, so that it can be read and
/// compared.
static std::string printDocument(const Artifact &artifact,
                                 const std::string &model) {
  Json schedule = schedule::toJson(artifact.schedule);
  Json checksums = {{"schedule", getChecksum(printJson(schedule))}};
  if (!model.empty())
    checksums[modelKey] = model;
  for (const SideFile &file : sideFiles)
    if (file.isPartOf(artifact))
      checksums[file.key] = getChecksum(artifact.*file.bytes);
  std::string text = concat(
      R"({"format": ")", formatName, R"(", "version": )", artifactVersion,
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

/// Of the IR in `folder`, or empty if it has none.
static std::string getModelChecksum(const fs::path &folder) {
  std::error_code code;
  return fs::is_regular_file(folder / modelFileName, code)
             ? getChecksum(readFile(folder / modelFileName))
             : "";
}

static void writeFiles(const Artifact &artifact, const fs::path &folder,
                       const std::string &model) {
  std::string earlier = readEarlierDocument(folder);
  auto isEarlier = [&](const SideFile &file) {
    // A schedule that is cut off before its checksums end lists none for sure.
    size_t end = earlier.find('}');
    return end == std::string::npos
               ? !earlier.empty()
               : earlier.find(concat('"', file.key, "\":")) !=
                     std::string::npos;
  };
  std::list<OutputFile> files;
  auto write = [&](const char *name, std::string_view bytes, bool mayReplace) {
    if (std::error_code code; !mayReplace && fs::exists(folder / name, code))
      throw Error(concat("'", (folder / name).string(),
                         "' is not part of an artifact, and would be "
                         "replaced; remove it or choose another folder"));
    files.emplace_back(folder / name).append(bytes);
  };
  write(scheduleFileName, printDocument(artifact, model), !earlier.empty());
  for (const SideFile &file : sideFiles)
    if (file.isPartOf(artifact))
      write(file.name, artifact.*file.bytes, isEarlier(file));
  // If the process is killed between two of them, a checksum shows it.
  std::ranges::for_each(files, &OutputFile::commit);
  for (const SideFile &file : sideFiles)
    if (!file.isPartOf(artifact) && isEarlier(file))
      unlink((folder / file.name).c_str());
}

static void writeFolder(const Artifact &artifact, const fs::path &folder,
                        const std::string &model) {
  schedule::verify(artifact.schedule);
  std::error_code code;
  std::vector<fs::path> created;
  for (fs::path path = folder;
       !path.empty() && !fs::exists(path, code) && path != path.parent_path();
       path = path.parent_path())
    created.push_back(path);
  try {
    makeFolder(folder);
    writeFiles(artifact, folder, model);
  } catch (...) {
    for (const fs::path &path : created)
      rmdir(path.c_str());
    throw;
  }
}

void writeArtifact(const Artifact &artifact, const fs::path &folder) {
  writeFolder(artifact, folder, getModelChecksum(folder));
}

void writeArtifact(const Artifact &artifact, const fs::path &folder,
                   const Origin &origin) {
  // Compiling other IR into a model's folder gives an artifact that is newer
  // than the IR there, and stays good until that changes.
  std::string model = origin.isInFolder ? "" : getModelChecksum(folder);
  writeFolder(artifact, folder, model.empty() ? getChecksum(origin.ir) : model);
}

/// Times decide only where contents cannot, since a copy or a checkout changes
/// them.
static void checkCurrent(const fs::path &folder, int64_t version,
                         const Json &recorded) {
  std::string model = getModelChecksum(folder);
  if (model.empty() || recorded == model)
    return;
  bool isCertain =
      !recorded.is_null() || isModelFromLaterRelease(folder, version);
  if (!isCertain && !isModelLater(folder))
    return;
  throw Error(concat(
      "the artifact in '", folder.string(), "' is ",
      isCertain ? "not compiled from" : "older than", " the ", modelFileName,
      " that is now beside it; compile the model again, or run '",
      (folder / modelFileName).string(), "'",
      isCertain ? ""
                : concat("; if the folder was only copied, touch its ",
                         scheduleFileName)));
}

static Error describeDamage(const fs::path &folder, std::string_view cause) {
  return Error(concat("the artifact '", folder.string(),
                      "' is damaged: ", cause, "; compile the model again"));
}

Artifact readArtifact(const fs::path &folder) {
  fs::path path = folder / scheduleFileName;
  if (std::error_code code; !fs::exists(path, code))
    throw Error(concat("'", folder.string(), "' is not an artifact: it has no ",
                       scheduleFileName, "; make one with `diecast compile`"));
  std::string text = readFile(path);
  Artifact artifact;
  int64_t version = 0;
  Json model;
  try {
    Json document = parseJson(text);
    if (!document.is_object() || document["format"] != formatName)
      throw Error(concat("expected the format '", formatName, "'"));
    version = getInteger(document["version"]).value_or(0);
    if (version < 1)
      throw Error("expected a format version");
    if (version <= artifactVersion) {
      Json &checksums = document["checksums"];
      if (!checksums.is_object() ||
          checksums["schedule"] != getChecksum(printJson(document["schedule"])))
        throw Error(concat(scheduleFileName, " does not match its checksum"));
      model = checksums[modelKey];
      artifact.schedule =
          schedule::fromJson(upgradeSchedule(document["schedule"], version));
      for (const SideFile &file : sideFiles) {
        if (!file.suits(artifact) ||
            (file.optional && !checksums.contains(file.key)))
          continue;
        artifact.*file.bytes = readFile(folder / file.name);
        if (checksums[file.key] != getChecksum(artifact.*file.bytes))
          throw Error(concat(file.name, " does not match its checksum"));
      }
    }
  } catch (const Error &error) {
    throw describeDamage(folder, error.what());
  }
  if (version > artifactVersion)
    throw Error(concat(
        "the artifact '", folder.string(), "' has format version ", version,
        ", and this Diecast reads up to version ", artifactVersion,
        "; upgrade Diecast or compile the model again"));
  schedule::verify(artifact.schedule);
  checkCurrent(folder, version, model);
  return artifact;
}

} // namespace diecast
