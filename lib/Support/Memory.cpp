// A block of zeroed memory, straight from the system.

#include "diecast/Support/Memory.h"

#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

#include <sys/mman.h>

#include <algorithm>

namespace diecast {

Memory::Memory(int64_t bytes, const char *purpose)
    : block(nullptr, {std::max<int64_t>(bytes, 1)}) {
  void *address = mmap(nullptr, getSize(), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED)
    throw Error(concat("cannot allocate ", bytes, " bytes for ", purpose, ": ",
                       printSystemError(errno)));
  // Weights are streamed end to end, and small pages would make that wait on
  // the TLB. This is only advice, so its failure does not matter.
  madvise(address, getSize(), MADV_HUGEPAGE);
  block.reset(static_cast<std::byte *>(address));
}

void Memory::Unmap::operator()(std::byte *address) const {
  munmap(address, bytes);
}

} // namespace diecast
