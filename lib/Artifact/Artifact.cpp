// Writes and reads an artifact's folder.

#include "diecast/Artifact/Artifact.h"

#include "Artifact/ScheduleJson.h"
#include "diecast/Artifact/Verify.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Files.h"
#include "diecast/Support/Text.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <unistd.h>

#include <iomanip>

namespace fs = std::filesystem;

namespace diecast {

constexpr const char *formatName = "diecast-artifact";
constexpr int64_t formatVersion = 1;

static std::string getChecksum(std::string_view bytes) {
  return concat(std::hex, std::setfill('0'), std::setw(16),
                XXH64(bytes.data(), bytes.size(), /*seed=*/0));
}

/// Every list's items go on lines of their own, so that it can be read and
/// compared.
static std::string printDocument(const Artifact &artifact) {
  Json schedule = schedule::toJson(artifact.schedule);
  Json checksums = {{"schedule", getChecksum(printJson(schedule))},
                    {"library", getChecksum(artifact.library)}};
  std::string text =
      concat(R"({"format": ")", formatName, R"(", "version": )", formatVersion,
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

/// True for a damaged artifact too, which compiling again must replace.
static bool isArtifact(const fs::path &folder) {
  std::error_code code;
  return fs::is_regular_file(folder / scheduleFileName, code) &&
         readFile(folder / scheduleFileName).find(formatName) !=
             std::string::npos;
}

static void writeFiles(const Artifact &artifact, const fs::path &folder) {
  if (!isArtifact(folder))
    for (const char *name : {scheduleFileName, libraryFileName})
      if (std::error_code code; fs::exists(folder / name, code))
        throw Error(concat("'", (folder / name).string(),
                           "' is not part of an artifact, and would be "
                           "replaced; remove it or choose another folder"));
  OutputFile schedule(folder / scheduleFileName),
      library(folder / libraryFileName);
  schedule.append(printDocument(artifact));
  library.append(artifact.library);
  // If the process is killed between the two, the checksum shows it.
  schedule.commit();
  library.commit();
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
    if (version <= formatVersion) {
      Json &checksums = document["checksums"];
      if (!checksums.is_object() ||
          checksums["schedule"] != getChecksum(printJson(document["schedule"])))
        throw Error(concat(scheduleFileName, " does not match its checksum"));
      artifact.library = readFile(folder / libraryFileName);
      if (checksums["library"] != getChecksum(artifact.library))
        throw Error(concat(libraryFileName, " does not match its checksum"));
      artifact.schedule = schedule::fromJson(document["schedule"]);
    }
  } catch (const Error &error) {
    throw Error(concat("the artifact '", folder.string(), "' is damaged: ",
                       error.what(), "; compile the model again"));
  }
  if (version > formatVersion)
    throw Error(concat("the artifact '", folder.string(),
                       "' has format version ", version,
                       ", and this Diecast reads up to version ", formatVersion,
                       "; upgrade Diecast or compile the model again"));
  schedule::verify(artifact.schedule);
  return artifact;
}

} // namespace diecast
