// A file in memory, for code that can only read a path.

#include "diecast/Support/MemoryFile.h"

#include "diecast/Support/Error.h"
#include "diecast/Support/Files.h"
#include "diecast/Support/Text.h"

#include <sys/mman.h>
#include <unistd.h>

namespace diecast {

MemoryFile::MemoryFile(const char *purpose)
    : descriptor(memfd_create("diecast", MFD_CLOEXEC)) {
  if (descriptor < 0)
    throw Error(concat("cannot make a file in memory for ", purpose, ": ",
                       printSystemError(errno)));
}

// Delegating makes the destructor run if this throws.
MemoryFile::MemoryFile(const char *purpose, std::string_view contents)
    : MemoryFile(purpose) {
  writeFile(getPath(), contents);
}

MemoryFile::~MemoryFile() { close(descriptor); }

std::string MemoryFile::getPath() const {
  return concat("/proc/self/fd/", descriptor);
}

} // namespace diecast
