// Reads files, and writes them whole or not at all.

#ifndef DIECAST_SUPPORT_FILES_H
#define DIECAST_SUPPORT_FILES_H

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace diecast {

/// A regular file, read by position from any number of threads. Unlike a
/// mapping, it gives an Error and not a signal if the file shrinks.
class InputFile {
public:
  explicit InputFile(std::filesystem::path path);
  InputFile(const InputFile &) = delete;
  InputFile &operator=(const InputFile &) = delete;
  ~InputFile();

  const std::filesystem::path &getPath() const { return path; }
  int64_t getSize() const { return size; }
  void read(int64_t offset, int64_t count, void *destination) const;
  std::string read(int64_t offset, int64_t count) const;

private:
  std::filesystem::path path;
  int descriptor;
  int64_t size = 0;
};

/// A file that takes its name only on commit, and is removed otherwise. A
/// link is followed, and a device or pipe (`/dev/stdout`) is written in place.
class OutputFile {
public:
  explicit OutputFile(std::filesystem::path path);
  OutputFile(const OutputFile &) = delete;
  OutputFile &operator=(const OutputFile &) = delete;
  ~OutputFile();

  void append(std::string_view bytes);
  void commit();

private:
  [[noreturn]] void fail(int code) const;

  std::filesystem::path path;
  std::filesystem::path target;
  /// Empty once committed, and when writing in place.
  std::filesystem::path temporary;
  int descriptor = -1;
};

/// Throws Error.
std::string readFile(const std::filesystem::path &path);

/// Writes the file whole or not at all. Throws Error.
void writeFile(const std::filesystem::path &path, std::string_view contents);

/// True if both paths lead to one file, whether or not it exists yet.
bool isSameFile(const std::filesystem::path &a, const std::filesystem::path &b);

} // namespace diecast

#endif // DIECAST_SUPPORT_FILES_H
