// Reads files, and writes them whole or not at all.

#include "diecast/Support/Files.h"

#include "diecast/Support/Access.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Temporaries.h"
#include "diecast/Support/Text.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <utility>

namespace fs = std::filesystem;

namespace diecast {

static Error cannotRead(const fs::path &path, std::string_view cause) {
  return Error(concat("cannot read '", path.string(), "': ", cause));
}

/// The absolute path without links, as far as it exists.
static fs::path resolve(const fs::path &path) {
  std::error_code code;
  fs::path resolved = fs::weakly_canonical(fs::absolute(path, code), code);
  return code ? path : resolved;
}

/// Such a path can lead to a regular file that a shell holds open.
static bool namesDescriptor(const fs::path &path) {
  return path == "/dev/stdout" || path == "/dev/stderr" ||
         path.parent_path() == "/dev/fd" ||
         path.parent_path() == "/proc/self/fd";
}

// Without O_NONBLOCK, opening a pipe would wait for a writer.
InputFile::InputFile(fs::path name)
    : path(std::move(name)),
      descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor < 0) {
    int cause = errno;
    std::error_code code;
    throw cannotRead(path, cause == ENOENT && fs::is_symlink(path, code)
                               ? "it is a link to a missing file; download "
                                 "it again, or copy it with `cp -L`"
                               : printSystemError(cause));
  }
  struct stat status{};
  if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor);
    throw cannotRead(path, S_ISDIR(status.st_mode)
                               ? "expected a file, found a folder"
                               : "expected a file, found a pipe or device");
  }
  size = status.st_size;
}

InputFile::~InputFile() { close(descriptor); }

void InputFile::read(int64_t offset, int64_t count, void *destination) const {
  for (int64_t done = 0; done < count;) {
    ssize_t got = pread(descriptor, static_cast<char *>(destination) + done,
                        count - done, offset + done);
    if (got > 0)
      done += got;
    else if (got == 0)
      throw cannotRead(path, "it became shorter while it was being read");
    else if (errno != EINTR)
      throw cannotRead(path, printSystemError(errno));
  }
}

std::string InputFile::read(int64_t offset, int64_t count) const {
  std::string bytes(count, '\0');
  read(offset, count, bytes.data());
  return bytes;
}

OutputFile::OutputFile(fs::path name) : path(std::move(name)) {
  struct stat status{};
  bool exists = stat(path.c_str(), &status) == 0;
  if (exists && (!S_ISREG(status.st_mode) || namesDescriptor(path))) {
    descriptor = open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  } else {
    target = resolve(path);
    // A transfer writes thousands of files to one folder, so it is not listed
    // again for each.
    thread_local fs::path swept;
    if (std::exchange(swept, target.parent_path()) != target.parent_path())
      removeLeftovers(swept);
    Temporary file = createTemporary(swept, exists ? 0600 : 0666);
    temporary = std::move(file.path);
    descriptor = file.descriptor;
    if (exists && descriptor >= 0)
      copyAccess(target, temporary);
  }
  if (descriptor < 0)
    fail(errno);
}

OutputFile::~OutputFile() {
  if (descriptor >= 0)
    close(descriptor);
  if (!temporary.empty())
    unlink(temporary.c_str());
}

void OutputFile::append(std::string_view bytes) {
  while (!bytes.empty()) {
    ssize_t written = write(descriptor, bytes.data(), bytes.size());
    if (written >= 0)
      bytes.remove_prefix(written);
    else if (errno != EINTR)
      fail(errno);
  }
}

void OutputFile::commit() {
  // Some file systems report a failed write only on closing. The descriptor
  // itself stays open, since its lock keeps others from removing the file.
  if (close(fcntl(descriptor, F_DUPFD_CLOEXEC, 0)) != 0)
    fail(errno);
  if (!temporary.empty() && rename(temporary.c_str(), target.c_str()) != 0)
    fail(errno);
  temporary.clear();
  close(std::exchange(descriptor, -1));
}

void OutputFile::fail(int code) const {
  throw Error(concat("cannot write '", path.string(), "': ",
                     code == ENOENT
                         ? "its folder does not exist; create it first"
                         : printSystemError(code)));
}

std::string readFile(const fs::path &path) {
  InputFile file(path);
  return file.read(0, file.getSize());
}

void writeFile(const fs::path &path, std::string_view contents) {
  OutputFile file(path);
  file.append(contents);
  file.commit();
}

bool isSameFile(const fs::path &a, const fs::path &b) {
  std::error_code code;
  return fs::equivalent(a, b, code) || resolve(a) == resolve(b);
}

} // namespace diecast
