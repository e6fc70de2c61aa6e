// Writes a file by position, from any number of threads.

#include "Convert/SizedFile.h"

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

bool Descriptor::close() {
  return number < 0 || ::close(std::exchange(number, -1)) == 0;
}

SizedFile::SizedFile(const fs::path &path, fs::path name, int64_t bytes)
    : shownAs(std::move(name)),
      descriptor(
          open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) {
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

void SizedFile::close() {
  if (!descriptor.close())
    throw cannotWrite(shownAs, errno);
}

} // namespace diecast
