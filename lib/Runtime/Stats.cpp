// Prints a session's figures as JSON.

#include "diecast/Runtime/Stats.h"

#include "diecast/Distributed/GatherMode.h"
#include "diecast/Support/Text.h"

#include <iomanip>

namespace diecast {

std::string
printStats(const schedule::Schedule &schedule, const SessionFigures &figures,
           const std::vector<std::pair<const char *, double>> &times) {
  std::string text;
  auto add = [&](const char *key, const auto &...value) {
    text += concat(text.empty() ? "{" : ",", "\n  \"", key, "\": ", value...);
  };
  for (auto [key, milliseconds] : times)
    add(key, milliseconds);
  add("all_gathers", figures.allGathers);
  add("reduce_scatters", figures.reduceScatters);
  add("all_reduces", figures.allReduces);
  add("gathered_bytes", figures.gatheredBytes);
  add("ranks", figures.ranks);
  add("threads", figures.threads);
  add("target", std::quoted(schedule.target));
  add("gather", std::quoted(gatherModeNames[size_t(figures.gather)]));
  add("weight_bytes", figures.weightBytes);
  if (!schedule.reductions.empty())
    add("master_bytes", figures.masterBytes);
  add("arena_bytes", figures.arenaBytes);
  if (!figures.isa.empty()) {
    add("isa", std::quoted(figures.isa));
  } else {
    add("device", std::quoted(figures.device));
    add("device_index", figures.deviceIndex);
    add("link_bytes", figures.linkBytes);
    add("staged_parameters", figures.stagedParameters);
  }
  if (!figures.simulatorCounters.empty())
    add("simulator", figures.simulatorCounters);
  return text + "\n}\n";
}

} // namespace diecast
