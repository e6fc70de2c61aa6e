// Reads and writes one safetensors file.

#ifndef DIECAST_CHECKPOINT_SAFETENSORS_H
#define DIECAST_CHECKPOINT_SAFETENSORS_H

#include "diecast/Numerics/Tensor.h"
#include "diecast/Support/Files.h"

#include <functional>
#include <map>
#include <memory>

namespace diecast {

/// Memory of the caller's that holds a tensor, in place of a file.
struct LentMemory {
  const std::byte *data = nullptr;
  /// The GPU that it is on, and what copies from there to the host.
  std::optional<int> device = std::nullopt;
  std::function<void(void *to, const std::byte *from, int64_t bytes)> download =
      nullptr;
};

/// A tensor in an open file, or in memory. Its bytes are known to lie inside.
struct FileTensor {
  std::string name;
  /// As the file spells it. It may be one that Diecast does not read.
  std::string dtype;
  std::vector<int64_t> shape;
  std::shared_ptr<const InputFile> file;
  /// Where its data is in the file, whatever its dtype.
  int64_t offset = 0;
  int64_t bytes = 0;
  /// Its file's `__metadata__`, which may be empty.
  std::shared_ptr<const std::map<std::string, std::string>> metadata;
  std::optional<LentMemory> memory = std::nullopt;

  /// False for one of which only the name is known.
  bool hasData() const { return file || memory; }
  /// Copies bytes, counted from the start of its data.
  void readBytes(int64_t first, int64_t count, void *destination) const;
  std::string readBytes(int64_t first, int64_t count) const;
  /// Throws Error for a dtype that Diecast does not read.
  ElementType getElementType() const;
  /// Copies the `count` elements from row-major position `first`, unconverted.
  void read(int64_t first, int64_t count, void *destination) const;
  /// `tensor 'name' in 'path'`, for messages.
  std::string describe() const;
};

/// Reads the header only, and refuses whatever the safetensors library does.
/// The result is sorted by name. Throws Error.
std::vector<FileTensor> openSafetensors(const std::filesystem::path &path);

/// The caller commits `file`. Throws Error.
void writeSafetensors(std::span<const TensorView> tensors, OutputFile &file);

/// Writes the file whole or not at all. Throws Error.
void writeSafetensors(std::span<const TensorView> tensors,
                      const std::filesystem::path &path);

} // namespace diecast

#endif // DIECAST_CHECKPOINT_SAFETENSORS_H
