// The format and place of each of a model's tensors, as the compiler chose
// them.

#ifndef DIECAST_ARTIFACT_MANIFEST_H
#define DIECAST_ARTIFACT_MANIFEST_H

#include "diecast/Numerics/Encoding.h"
#include "diecast/Numerics/Tensor.h"

#include <unordered_map>

namespace diecast {

/// Tensors lie one after another in a stream of bytes, group by group. Each has
/// its planes in turn, as its Encoding lays them out. A [5, 4] weight in
/// fp8_e4m3:channel and an fp32 [5] bias give
///
///   0: 20 codes   64: 5 scales   128: 5 floats   192: the end
class Manifest {
public:
  static constexpr int64_t version = 1;
  /// Of every offset. The bytes in between are zero.
  static constexpr int64_t alignment = 64;
  static constexpr int64_t maxTensors = 1 << 18;
  static constexpr int64_t maxTextBytes = 64 << 20;

  /// Which of the policy's formats the tensors have.
  enum class Role : uint8_t { Storage, Wire };

  struct Tensor {
    std::string name;
    std::vector<std::string> aliases;
    /// A tensor that no policy changes, such as one of integers, has its own
    /// dtype as an unscaled format.
    Encoding encoding;
    std::string group;
    bool isBuffer = false;
    bool failOnOverflow = true;
    /// True if its text spells that default out. It is printed so again, since
    /// the checksums of a transfer cover the text.
    bool statesOverflow = false;

    /// Where each plane starts in the stream. The manifest sets these.
    std::vector<int64_t> offsets;
  };

  /// Consecutive tensors, and the stretch of the stream that they take.
  struct Group {
    std::string name;
    size_t firstTensor = 0;
    size_t numTensors = 0;
    int64_t offset = 0;
    int64_t bytes = 0;
  };

  /// Orders groups by their first tensors, and gives each tensor its place.
  /// Throws Error for a repeated name, an impossible encoding or a limit.
  Manifest(Role role, std::vector<Tensor> tensors);

  /// Throws Error, which calls the text `file`.
  static Manifest parse(std::string_view text, std::string_view file);
  /// JSON, with a line for each tensor.
  std::string print() const;

  const std::vector<Tensor> &getTensors() const { return tensors; }
  const std::vector<Group> &getGroups() const { return groups; }
  int64_t getByteSize() const { return bytes; }

  /// The position of the tensor with this name or alias. Throws Error.
  size_t find(const std::string &name) const;

private:
  Role role;
  std::vector<Tensor> tensors;
  std::vector<Group> groups;
  std::unordered_map<std::string, size_t> positions;
  int64_t bytes = 0;
};

/// `storage` or `wire`.
std::string_view getName(Manifest::Role role);

} // namespace diecast

#endif // DIECAST_ARTIFACT_MANIFEST_H
