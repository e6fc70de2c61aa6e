// Writes a file by position, from any number of threads.

#include "SizedFile.h"

#include "diecast/Support/Text.h"

#include <fcntl.h>
#include <unistd.h>

#include <utility>

namespace fs = std::filesystem;

namespace diecast {

Error cannotWrite(const fs::path &path, int code) {
  return Error(
      concat("cannot write '", path.string(), "': ", printSystemError(code)));
}

/// A file system that has nothing to flush answers EINVAL.
static bool flush(const Descriptor &file) {
  return fsync(file.get()) == 0 || errno == EINVAL;
}

void flushFolder(const fs::path &folder, const fs::path &shownAs) {
  // A folder that this user may write but not list cannot be opened.
  Descriptor entries(open(folder.c_str(), O_RDONLY | O_CLOEXEC));
  if (entries.get() >= 0 && !flush(entries))
    throw cannotWrite(shownAs, errno);
}

bool Descriptor::close() {
  return number < 0 || ::close(std::exchange(number, -1)) == 0;
}

SizedFile::SizedFile(const fs::path &path, fs::path name, int64_t bytes,
                     mode_t mode)
    : shownAs(std::move(name)),
      descriptor(
          open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode)) {
  // A full disk is then found before the work, where the file system can tell.
  if (descriptor.get() < 0 ||
      (bytes > 0 && fallocate(descriptor.get(), 0, 0, bytes) != 0 &&
       (errno == ENOSPC || errno == EFBIG || errno == EDQUOT)))
    throw cannotWrite(shownAs, errno);
}

void SizedFile::write(int64_t offset, const void *data, int64_t bytes) const {
  for (int64_t done = 0; done < bytes;) {
    ssize_t written =
        pwrite(descriptor.get(), static_cast<const char *>(data) + done,
               bytes - done, offset + done);
    if (written >= 0)
      done += written;
    else if (errno != EINTR)
      throw cannotWrite(shownAs, errno);
  }
}

void SizedFile::copy(int64_t offset, const InputFile &source, int64_t first,
                     int64_t bytes,
                     const std::function<void(int64_t)> &onChunk) const {
  constexpr int64_t chunkBytes = 1 << 20;
  for (int64_t at = 0; at < bytes; at += chunkBytes) {
    std::string chunk =
        source.read(first + at, std::min(bytes - at, chunkBytes));
    write(offset + at, chunk.data(), std::ssize(chunk));
    onChunk(std::ssize(chunk));
  }
}

void SizedFile::startFlush() const {
  sync_file_range(descriptor.get(), 0, 0, SYNC_FILE_RANGE_WRITE);
}

void SizedFile::close() {
  if (!flush(descriptor) || !descriptor.close())
    throw cannotWrite(shownAs, errno);
}

} // namespace diecast
