// Loads Open MPI, and starts and ends it.

#include "Runtime/Mpi.h"

#include "Runtime/Watchdog.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

#include <dlfcn.h>

#include <cstdlib>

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

/// Finalising waits for every process. Doing it at exit lets the first one
/// print its message before another's exit status makes mpirun kill it.
static void finalizeAtExit() {
  Mpi &mpi = Mpi::get();
  Watchdog watchdog(mpi.timeout, "leave the job");
  int finalized = 0;
  if (!mpi.abandoned && mpi.finalized(&finalized) == MPI_SUCCESS && !finalized)
    mpi.finalize();
}

static Mpi load() {
  // Open MPI's plugins look for its symbols in the global scope.
  void *library = dlopen("libmpi.so.40", RTLD_NOW | RTLD_GLOBAL);
  if (!library)
    throw cannotLoad();
  Mpi mpi;
#define FIND_FUNCTION(name, symbol) find(library, #symbol, mpi.name);
#define FIND_HANDLE(Type, name, symbol) FIND_FUNCTION(name, symbol)
  DIECAST_MPI_FUNCTIONS(FIND_FUNCTION)
  DIECAST_MPI_HANDLES(FIND_HANDLE)
#undef FIND_HANDLE
#undef FIND_FUNCTION

  // A host program that has started MPI also ends it.
  int initialized = 0, level = 0;
  mpi.check(mpi.initialized(&initialized));
  if (!initialized) {
    mpi.check(mpi.initThread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level));
    std::atexit(finalizeAtExit);
  }
  return mpi;
}

Mpi &Mpi::get() {
  static Mpi mpi = load();
  return mpi;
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
