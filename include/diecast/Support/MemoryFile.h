// A file in memory, for code that can only read a path.

#ifndef DIECAST_SUPPORT_MEMORYFILE_H
#define DIECAST_SUPPORT_MEMORYFILE_H

#include <string>

namespace diecast {

/// It needs no writable folder. No other has its path while it lives.
class MemoryFile {
public:
  /// Throws an Error that names `purpose`.
  MemoryFile(const char *purpose, std::string_view contents);
  MemoryFile(const MemoryFile &) = delete;
  MemoryFile &operator=(const MemoryFile &) = delete;
  ~MemoryFile();

  std::string getPath() const;

private:
  explicit MemoryFile(const char *purpose);

  int descriptor;
};

} // namespace diecast

#endif // DIECAST_SUPPORT_MEMORYFILE_H
