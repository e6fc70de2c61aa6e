// Loads Open MPI, and starts and ends it.

#include "diecast/Distributed/Mpi.h"

#include "diecast/Distributed/Watchdog.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

#include <dlfcn.h>

#include <chrono>
#include <cstdlib>
#include <thread>

namespace diecast {

static Error cannotLoad() {
  return Error(concat("mpirun started this process, but Open MPI cannot be "
                      "loaded: ",
                      dlerror(), "; add its lib folder to LD_LIBRARY_PATH"));
}

template <typename Pointer>
static void find(void *library, const char *symbol, Pointer &pointer) {
  pointer = reinterpret_cast<Pointer>(dlsym(library, symbol));
  if (!pointer)
    throw cannotLoad();
}

static std::string describeFailedExit(double seconds, const char *what) {
  return concat("this rank has failed, and ends the job after waiting ",
                seconds, " s for the others to ", what);
}

/// Finalising waits for every process. Doing it at exit lets the first one
/// print its message before another's exit status makes mpirun kill it.
static void finalizeAtExit(int status, void *) {
  constexpr double graceSeconds = 10;
  Mpi &mpi = Mpi::get();
  Watchdog watchdog(mpi.timeout, "leave the job");
  Watchdog afterFailure(status ? graceSeconds : 0, "leave", describeFailedExit);
  if (mpi.isUsable())
    mpi.finalize();
}

static Mpi load() {
  // Open MPI's plugins look for its symbols in the global scope.
  void *library = dlopen("libmpi.so.40", RTLD_NOW | RTLD_GLOBAL);
  if (!library)
    throw cannotLoad();
  Mpi mpi;
#define FIND_FUNCTION(name, symbol) find(library, #symbol, mpi.name.function);
#define FIND_HANDLE(Type, name, symbol) find(library, #symbol, mpi.name);
  DIECAST_MPI_FUNCTIONS(FIND_FUNCTION)
  DIECAST_MPI_HANDLES(FIND_HANDLE)
#undef FIND_HANDLE
#undef FIND_FUNCTION

  // A host program that has started MPI also ends it.
  int initialized = 0, level = 0;
  mpi.check(mpi.initialized(&initialized));
  if (!initialized) {
    mpi.check(mpi.initThread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level));
    on_exit(finalizeAtExit, nullptr);
  }
  // A session has threads, and any of the program's threads may call or end it.
  mpi.check(mpi.queryThread(&level));
  if (level < MPI_THREAD_SERIALIZED)
    throw Error(concat(
        "expected MPI with MPI_THREAD_SERIALIZED or more, found ",
        level == MPI_THREAD_SINGLE ? "MPI_THREAD_SINGLE"
                                   : "MPI_THREAD_FUNNELED",
        "; ask MPI_Init_thread for that, or leave it to Diecast to start MPI"));
  return mpi;
}

Mpi &Mpi::get() {
  static Mpi mpi = load();
  return mpi;
}

bool Mpi::await(MPI_Request &request, double seconds, bool maySleep) {
  auto start = std::chrono::steady_clock::now();
  for (int done = 0;;) {
    check(testAll(1, &request, &done, MPI_STATUSES_IGNORE));
    if (done)
      return true;
    std::chrono::duration<double> waited =
        std::chrono::steady_clock::now() - start;
    if (seconds > 0 && waited.count() > seconds)
      return false;
    // The rank that is awaited may need this core.
    if (maySleep && waited > std::chrono::milliseconds(10))
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    else if (waited > std::chrono::microseconds(100))
      std::this_thread::yield();
  }
}

bool Mpi::isUsable() const {
  int isFinalized = 0;
  return !abandoned && process == getpid() &&
         finalized(&isFinalized) == MPI_SUCCESS && !isFinalized;
}

void Mpi::check(int code) {
  if (code == MPI_SUCCESS)
    return;
  abandoned = true;
  char text[MPI_MAX_ERROR_STRING] = "";
  int length = 0;
  errorString(code, text, &length);
  throw Error(concat("an MPI call failed: ", text));
}

} // namespace diecast
