// Spreads the parts of a step over OpenMP threads.

#ifndef DIECAST_LIB_RUNTIME_TEAM_H
#define DIECAST_LIB_RUNTIME_TEAM_H

#include <algorithm>
#include <cstdint>
#include <exception>

namespace diecast {

class Team {
public:
  explicit Team(int64_t threads) : threads(threads) {}

  int64_t getNumThreads() const { return threads; }

  /// As many parts as have `grain` of work each, and one per thread at most.
  /// Waking the team costs more than a smaller part saves.
  int64_t countParts(double work, double grain) const {
    return int64_t(std::clamp(work / grain, 1.0, double(threads)));
  }

  /// Calls each phase with every part. A phase starts when the one before it
  /// has ended. If parts throw, the lowest one's exception is thrown again.
  template <typename... Phases>
  void run(int64_t parts, const Phases &...phases) const {
    if (parts == 1) {
      (phases(0), ...);
      return;
    }
    Fault fault{parts, nullptr};
    // The team keeps its size: OpenMP would stop and start threads otherwise.
#pragma omp parallel num_threads(threads)
    {
      bool first = true;
      (runPhase(parts, phases, first, fault), ...);
    }
    if (fault.exception)
      std::rethrow_exception(fault.exception);
  }

private:
  struct Fault {
    int64_t part;
    std::exception_ptr exception;
  };

  template <typename Phase>
  static void runPhase(int64_t parts, const Phase &phase, bool &first,
                       Fault &fault) {
    if (!first) {
#pragma omp barrier
    }
    first = false;
#pragma omp for schedule(static) nowait
    for (int64_t part = 0; part < parts; ++part) {
      try {
        phase(part);
      } catch (...) {
#pragma omp critical(diecastFault)
        if (part < fault.part)
          fault = {part, std::current_exception()};
      }
    }
  }

  int64_t threads;
};

/// Part `part` of `parts` of the positions from 0 to `count`.
struct Share {
  Share(int64_t count, int64_t part, int64_t parts)
      : begin(count * part / parts), end(count * (part + 1) / parts) {}

  int64_t begin;
  int64_t end;
};

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_TEAM_H
