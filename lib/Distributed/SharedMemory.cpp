// Maps one POSIX shared memory object into every process of a world.

#include "SharedMemory.h"

#include "diecast/Support/Arithmetic.h"
#include "diecast/Support/Text.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <random>
#include <system_error>

namespace diecast {

SharedMemory::SharedMemory(World &world, int64_t bytes)
    : stride(roundUp(std::max<int64_t>(bytes, 1), sysconf(_SC_PAGESIZE))),
      total(stride * world.getSize()) {
  int64_t rank = world.getLocalRanks().front();
  auto share = [&](int64_t own) { return world.exchange<int64_t>({own}); };
  std::random_device random;
  std::string name =
      concat("/diecast-", share((int64_t(random()) << 31) ^ random()).front());

  // The name goes before any page is taken, so a killed job leaves none behind.
  int file = -1, fault = 0;
  auto openWith = [&](int flags) {
    file = shm_open(name.c_str(), O_RDWR | flags, S_IRUSR | S_IWUSR);
    fault = file < 0 ? errno : 0;
  };
  if (rank == 0)
    openWith(O_CREAT | O_EXCL);
  share(0);
  if (rank != 0)
    openWith(0);
  share(0);
  if (file >= 0) {
    if (rank == 0)
      shm_unlink(name.c_str());
    fault = map(file, rank);
    close(file);
  }
  if (int64_t worst = std::ranges::max(share(fault)))
    obstacle = concat(total, " bytes in a /dev/shm that all ranks share (",
                      std::generic_category().message(int(worst)), ")");
}

int SharedMemory::map(int file, int64_t rank) {
  // Without this, a full /dev/shm would show as SIGBUS at the first write.
  if (int fault = posix_fallocate(file, rank * stride, stride))
    return fault;
  void *address =
      mmap(nullptr, total, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (address == MAP_FAILED)
    return errno;
  base = static_cast<std::byte *>(address);
  return 0;
}

SharedMemory::~SharedMemory() {
  if (base)
    munmap(base, total);
}

} // namespace diecast
