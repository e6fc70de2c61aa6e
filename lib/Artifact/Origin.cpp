// Tells whether an artifact with no checksum of its IR is older than that IR.

#include "diecast/Artifact/Origin.h"

#include "diecast/Support/Folders.h"

#include <fcntl.h>
#include <sys/stat.h>

namespace fs = std::filesystem;

namespace diecast {
namespace {

/// In seconds. Both are the same where the file system records no births.
struct Times {
  double born = 0;
  double written = 0;
};

Times getTimes(const fs::path &file) {
  struct statx status{};
  statx(AT_FDCWD, file.c_str(), 0, STATX_BTIME | STATX_MTIME, &status);
  auto toSeconds = [](statx_timestamp time) {
    return double(time.tv_sec) + 1e-9 * time.tv_nsec;
  };
  return {toSeconds(status.stx_mask & STATX_BTIME ? status.stx_btime
                                                  : status.stx_mtime),
          toSeconds(status.stx_mtime)};
}

} // namespace

bool isModelLater(const fs::path &folder) {
  double compiled = getTimes(folder / scheduleFileName).written;
  double exported = getTimes(folder / modelFileName).written;
  // A copy writes the files one after another in any order, and only the
  // weights take long. An export writes its weights after the IR.
  double copying = 1;
  for (const std::string &name : listNames(folder))
    if (Times times = getTimes(folder / name); name.ends_with(".safetensors") &&
                                               times.born >= compiled &&
                                               times.written <= exported)
      copying += std::max(times.written - times.born, 0.0);
  return exported - compiled > copying;
}

} // namespace diecast
