// A block of zeroed memory, straight from the system.

#ifndef DIECAST_SUPPORT_MEMORY_H
#define DIECAST_SUPPORT_MEMORY_H

#include <cstddef>
#include <cstdint>
#include <memory>

namespace diecast {

/// Aligned to a page, and not null even if it has no bytes.
class Memory {
public:
  Memory() : Memory(0, "") {}
  /// Throws an Error that names `purpose` if there is not enough.
  Memory(int64_t bytes, const char *purpose);

  std::byte *get() const { return block.get(); }
  int64_t getSize() const { return block.get_deleter().bytes; }

private:
  struct Unmap {
    int64_t bytes;
    void operator()(std::byte *address) const;
  };
  std::unique_ptr<std::byte, Unmap> block;
};

} // namespace diecast

#endif // DIECAST_SUPPORT_MEMORY_H
