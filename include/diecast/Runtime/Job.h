// Runs an artifact from files to files, as `diecast run` does.

#ifndef DIECAST_RUNTIME_JOB_H
#define DIECAST_RUNTIME_JOB_H

#include "diecast/Runtime/Session.h"

namespace diecast {

struct Job {
  /// A safetensors file, an index file or a folder. May be empty if the model
  /// has no parameters.
  std::string weights;
  /// Safetensors files; `{rank}` gives each rank its own. `inputs` may be empty
  /// if the model has none.
  std::string inputs;
  std::string outputs;
  /// Where to write figures as JSON, if not empty.
  std::string stats;
  /// 0 takes the size of the MPI job, or else the artifact's default.
  int64_t ranks = 0;
  GatherMode gather = GatherMode::Auto;
  /// 0 takes the cores that this process may use.
  int64_t threads = 0;
  int64_t repeat = 1;
  /// Reported in the stats.
  double compileMs = 0;
  /// Run a GPU artifact on the simulator.
  bool simulate = false;
  /// Fail if there is a warning.
  bool strict = false;
};

/// Prints warnings on stderr. Throws Error, and then leaves no output. Under
/// mpirun every process throws, and all but the first throw a PeerError, which
/// is not to be printed.
void runJob(const Artifact &artifact, const Job &job);

/// Throws Error if `strict` is set and there have been warnings.
void checkStrict(bool strict, int64_t numWarnings);

/// False in the processes that mpirun starts as ranks 1 and up, so that what
/// all have to say is printed once. It does not initialise MPI.
bool isFirstRank();

} // namespace diecast

#endif // DIECAST_RUNTIME_JOB_H
