// A file in memory that another process of the same job can open.

#ifndef DIECAST_LIB_SIMULATOR_DRIVER_SHAREDFILE_H
#define DIECAST_LIB_SIMULATOR_DRIVER_SHAREDFILE_H

#include <cstddef>
#include <cstdint>

namespace diecast::simulator {

/// It is in no folder, so nothing is left behind however a process ends.
class SharedFile {
public:
  /// Good for as long as the file's maker keeps it.
  struct Name {
    int32_t process = 0;
    int32_t descriptor = -1;
    /// Descriptors are reused, and this tells a stale name.
    uint64_t inode = 0;
  };

  explicit SharedFile(uint64_t size);
  explicit SharedFile(const Name &name);
  SharedFile(const SharedFile &) = delete;
  SharedFile &operator=(const SharedFile &) = delete;
  ~SharedFile();

  Name getName() const;
  /// Maps the file's start, over what is at `address` unless that is null.
  void *map(void *address, uint64_t size) const;
  void read(uint64_t offset, void *data, uint64_t size) const;
  void write(uint64_t offset, const void *data, uint64_t size) const;

private:
  int descriptor;
};

} // namespace diecast::simulator

#endif // DIECAST_LIB_SIMULATOR_DRIVER_SHAREDFILE_H
