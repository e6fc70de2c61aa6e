// Shares memory between processes through memfd and /proc.

#include "Driver/SharedFile.h"

#include "Driver/Error.h"

#include <cerrno>
#include <cstring>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

namespace diecast::simulator {

static void requireSystem(bool succeeded, const char *action) {
  require(succeeded, CUDA_ERROR_OPERATING_SYSTEM, "cannot ", action,
          " memory that processes share: ", std::strerror(errno));
}

static uint64_t getInode(int descriptor) {
  struct stat status{};
  return fstat(descriptor, &status) == 0 ? status.st_ino : 0;
}

SharedFile::SharedFile(uint64_t size)
    : descriptor(memfd_create("diecast-simulator", MFD_CLOEXEC)) {
  requireSystem(descriptor >= 0 && ftruncate(descriptor, size) == 0, "make");
}

SharedFile::SharedFile(const Name &name) {
  std::string path = join("/proc/", name.process, "/fd/", name.descriptor);
  struct stat status{};
  require(stat(path.c_str(), &status) == 0 && status.st_ino == name.inode,
          CUDA_ERROR_INVALID_HANDLE, "expected memory that process ",
          name.process, " of this host still holds, found none");
  descriptor = open(path.c_str(), O_RDWR | O_CLOEXEC);
  requireSystem(descriptor >= 0, "open");
}

SharedFile::~SharedFile() { close(descriptor); }

SharedFile::Name SharedFile::getName() const {
  return {getpid(), descriptor, getInode(descriptor)};
}

void *SharedFile::map(void *address, uint64_t size) const {
  void *result = mmap(address, size, PROT_READ | PROT_WRITE,
                      MAP_SHARED | (address ? MAP_FIXED : 0), descriptor, 0);
  requireSystem(result != MAP_FAILED, "map");
  return result;
}

void SharedFile::read(uint64_t offset, void *data, uint64_t size) const {
  for (uint64_t done = 0; done < size;) {
    ssize_t count = pread(descriptor, static_cast<char *>(data) + done,
                          size - done, offset + done);
    requireSystem(count > 0, "read");
    done += count;
  }
}

void SharedFile::write(uint64_t offset, const void *data, uint64_t size) const {
  for (uint64_t done = 0; done < size;) {
    ssize_t count = pwrite(descriptor, static_cast<const char *>(data) + done,
                           size - done, offset + done);
    requireSystem(count > 0, "write");
    done += count;
  }
}

} // namespace diecast::simulator
