// Writes a file by position, from any number of threads.

#ifndef DIECAST_LIB_CHECKPOINTWRITER_SIZEDFILE_H
#define DIECAST_LIB_CHECKPOINTWRITER_SIZEDFILE_H

#include "diecast/Support/Error.h"
#include "diecast/Support/Files.h"

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <utility>

namespace diecast {

/// `code` is an `errno` value.
Error cannotWrite(const std::filesystem::path &path, int code);

/// Puts a folder's entries on the disk. Throws an Error that names `shownAs`.
void flushFolder(const std::filesystem::path &folder,
                 const std::filesystem::path &shownAs);

/// Closes a descriptor.
class Descriptor {
public:
  explicit Descriptor(int number = -1) : number(number) {}
  Descriptor(Descriptor &&other) noexcept { std::swap(number, other.number); }
  Descriptor &operator=(Descriptor &&other) noexcept {
    std::swap(number, other.number);
    return *this;
  }
  ~Descriptor() { close(); }

  int get() const { return number; }
  bool close();

private:
  int number = -1;
};

/// A new file of a known size, which any number of threads write by position.
/// Each member throws an Error that calls it `shownAs`.
class SizedFile {
public:
  SizedFile(const std::filesystem::path &path, std::filesystem::path shownAs,
            int64_t bytes, mode_t mode);

  void write(int64_t offset, const void *data, int64_t bytes) const;
  /// Copies `bytes` from `first` on, and tells `onChunk` of each step's size.
  void copy(int64_t offset, const InputFile &source, int64_t first,
            int64_t bytes, const std::function<void(int64_t)> &onChunk) const;
  void startFlush() const;
  /// Waits until it is on the disk. Some file systems report a failed write
  /// only here.
  void close();

private:
  std::filesystem::path shownAs;
  Descriptor descriptor;
};

} // namespace diecast

#endif // DIECAST_LIB_CHECKPOINTWRITER_SIZEDFILE_H
