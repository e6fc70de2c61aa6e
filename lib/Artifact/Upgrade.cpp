// All that reading an artifact of an earlier version needs.
//
// Release 0.1.0 wrote versions 1 to 3, each of which only added to the one
// before. Their inputs have no `otherTypes`, as for IR that lists none. They
// also lack `unread`, which nothing in them can supply, so it stays unknown.

#include "Upgrade.h"

#include "diecast/Artifact/Origin.h"
#include "diecast/Support/Files.h"

namespace diecast {

/// Before version 4, a launch read at most one parameter.
static void upgradeLaunches(Json &schedule) {
  if (!schedule.is_object() || !schedule["steps"].is_array())
    return;
  for (Json &step : schedule["steps"]) {
    if (!step.is_object() || step["step"] != "launch")
      continue;
    Json read = {{"parameter", step["parameter"]}, {"elements", step["reads"]}};
    step["reads"] = Json::array();
    if (!read["parameter"].is_null())
      step["reads"].push_back(read);
  }
}

Json upgradeSchedule(Json schedule, int64_t version) {
  if (version < 4)
    upgradeLaunches(schedule);
  return schedule;
}

bool isModelFromLaterRelease(const std::filesystem::path &folder,
                             int64_t version) {
  if (version >= 4)
    return false;
  // The exporter of 0.1.0 ended this line before the checksum.
  constexpr std::string_view stamp =
      "// Exported from PyTorch by Diecast. Checksum ";
  InputFile file(folder / modelFileName);
  return file.read(0, std::min<int64_t>(file.getSize(), stamp.size())) == stamp;
}

} // namespace diecast
