// What a session notes in the weights that it saves, so that it can take them
// back bit for bit.

#ifndef DIECAST_CHECKPOINT_MARKS_H
#define DIECAST_CHECKPOINT_MARKS_H

#include "diecast/Checkpoint/Safetensors.h"
#include "diecast/Support/Text.h"

namespace diecast {

/// The `producer` in such a file's metadata.
constexpr const char *sessionProducer = "diecast.session";

/// A tensor's name follows each of these keys of the metadata. The first gives
/// the extents of the values that share a scale, as printShape prints them. The
/// second gives the formats that the values have already passed through.
constexpr const char *groupMark = "diecast.group:";
constexpr const char *formatsMark = "diecast.formats:";

inline bool hasMark(const FileTensor &tensor, const char *mark,
                    const std::string &text) {
  if (!tensor.metadata)
    return false;
  auto found = tensor.metadata->find(mark + tensor.name);
  return found != tensor.metadata->end() && found->second == text;
}

constexpr const char *copyInfix = "_diecast_copy";

/// The name of a further gathered form of the tensor `name`.
inline std::string nameCopy(const std::string &name, int64_t number) {
  return concat(name, copyInfix, number);
}

} // namespace diecast

#endif // DIECAST_CHECKPOINT_MARKS_H
