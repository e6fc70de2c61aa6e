// Tells from the environment which launcher started this process.

#include "diecast/Distributed/Launcher.h"

#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

#include <algorithm>
#include <cstdlib>
#include <string_view>

namespace diecast {
namespace {

/// The variables in which a launcher gives a process its place.
struct Launcher {
  const char *name;
  const char *rank;
  /// These two are empty if it has no such variable.
  const char *size;
  const char *localRank;
};

} // namespace

constexpr Launcher mpirun{"mpirun", "OMPI_COMM_WORLD_RANK",
                          "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"};

/// A launcher comes before those that it can be started by. Slurm's count is
/// that of a step, since a batch script is one process whatever SLURM_NTASKS
/// is.
constexpr Launcher others[] = {
    {"torchrun, or a launcher like it,", "RANK", "WORLD_SIZE", "LOCAL_RANK"},
    {"the mpiexec of MPICH or Intel MPI, or srun with PMI,", "PMI_RANK",
     "PMI_SIZE", "MPI_LOCALRANKID"},
    {"Slurm's srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"},
    {"a PMIx launcher", "PMIX_RANK", "", ""}};

static std::optional<int64_t> readNumber(const char *variable) {
  const char *text = std::getenv(variable);
  if (!text)
    return std::nullopt;
  return std::strtoll(text, nullptr, 10);
}

static std::string_view readReplicas() {
  const char *text = std::getenv("DIECAST_REPLICAS");
  return text && *text ? text : "0";
}

static bool wantsReplicas() { return readReplicas() == "1"; }

/// RANK is a common name, as for LoRA's, so alone it is no sign of a job.
static bool startedSeveral(const Launcher &launcher) {
  std::optional<int64_t> rank = readNumber(launcher.rank);
  bool isCommon = launcher.rank == std::string_view("RANK");
  return rank && (readNumber(launcher.size) > 1 || (*rank > 0 && !isCommon));
}

std::optional<int64_t> getLauncherRank() { return readNumber(mpirun.rank); }

bool joinsMpiJob() { return getLauncherRank() && !wantsReplicas(); }

void refuseOtherLaunchers() {
  if (!wantsReplicas() && readReplicas() != "0")
    throw Error(concat("expected 0 or 1 in DIECAST_REPLICAS, found '",
                       readReplicas(), "'"));
  // mpirun's ranks inherit the variables of the srun that starts its daemons,
  // and often set torch.distributed's. But a torchrun that mpirun has started
  // hands one MPI rank to all of its workers.
  bool sharesRank =
      std::getenv("TORCHELASTIC_RUN_ID") && readNumber("LOCAL_WORLD_SIZE") > 1;
  if (wantsReplicas() || (getLauncherRank() && !sharesRank))
    return;
  const Launcher *found = std::ranges::find_if(others, startedSeveral);
  if (found != std::end(others))
    throw Error(
        concat(found->name, " started this process as one of several (",
               found->rank, "=", *readNumber(found->rank),
               "), but each would run alone as rank 0; start the job with Open "
               "MPI's mpirun, or in Python first call "
               "torch.distributed.init_process_group, or set "
               "DIECAST_REPLICAS=1 for independent copies of the model"));
}

int64_t getLocalRank() {
  std::optional<int64_t> rank = readNumber(mpirun.localRank);
  for (const Launcher &launcher : others)
    rank = rank ? rank : readNumber(launcher.localRank);
  return std::max<int64_t>(rank.value_or(0), 0);
}

} // namespace diecast
