// Bounds how long a process waits for the other ranks of its job.

#ifndef DIECAST_DISTRIBUTED_WATCHDOG_H
#define DIECAST_DISTRIBUTED_WATCHDOG_H

#include <string>

namespace diecast {

/// The seconds that DIECAST_TIMEOUT gives, or else `fallback`. Throws Error.
double readTimeout(double fallback);

/// A job's time-out in seconds, unless DIECAST_TIMEOUT is set. It allows for
/// one rank that reads a large checkpoint more slowly than the others.
constexpr double defaultTimeout = 600;

/// Says that the other ranks did not do `what`, such as "join the job".
std::string describeTimeout(double seconds, const char *what);

/// Guards a call that blocks and cannot be given up, such as MPI_Init. If it
/// lives for more than `seconds`, it prints that message and ends the process
/// with status 1. With 0 seconds it does nothing.
class Watchdog {
public:
  using Describe = std::string (*)(double seconds, const char *what);

  Watchdog(double seconds, const char *what,
           Describe describe = describeTimeout);
  Watchdog(const Watchdog &) = delete;
  ~Watchdog();

private:
  static void keepWatch();

  double seconds;
  const char *what;
  Describe describe;
  double waited = 0;
  /// In the list of those that live.
  Watchdog *next = nullptr;
};

} // namespace diecast

#endif // DIECAST_DISTRIBUTED_WATCHDOG_H
