// Starts a test's program under mpirun.

#ifndef DIECAST_TEST_UNIT_RUNTIME_MPIRUN_H
#define DIECAST_TEST_UNIT_RUNTIME_MPIRUN_H

#include "Support/Testing.h"
#include "diecast/Support/Text.h"

#include <sys/wait.h>

namespace diecast::test {

/// Returns the exit status, and leaves stderr in the file `log`. The time limit
/// turns a hang into a failure. Open MPI leaks, so a sanitised run allows it.
inline int runMpi(int processes, const std::vector<std::string> &words,
                  const std::string &log, const char *transport = "vader") {
  std::string command =
      concat("LSAN_OPTIONS=detect_leaks=0 ",
             "OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 '",
             DIECAST_MPIRUN, "' --timeout 120 --oversubscribe --bind-to none ",
             "--mca plm isolated --mca oob_tcp_if_include lo --mca pml ob1 ",
             "--mca odls_base_sigkill_timeout 0 --mca btl_tcp_if_include lo ",
             "--mca btl self,", transport, " -n ", processes);
  for (const std::string &word : words)
    command += concat(" '", word, "'");
  command += concat(" 2>'", log, "'");
  // NOLINTNEXTLINE(bugprone-command-processor): every word is the test's own.
  int status = std::system(command.c_str());
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

} // namespace diecast::test

#endif // DIECAST_TEST_UNIT_RUNTIME_MPIRUN_H
