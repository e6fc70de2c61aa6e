// Repeats a formatsMark as a tensor, and reads it back.

#include "Weights/MarkTensors.h"

#include "diecast/Artifact/Fingerprint.h"
#include "diecast/Checkpoint/Marks.h"
#include "diecast/Support/Error.h"

#include <iomanip>

namespace diecast {

std::string printMarkTensor(std::string_view codes,
                            const std::string &formats) {
  return concat(std::hex, std::setfill('0'), std::setw(16), hashBytes(codes),
                " ", formats);
}

static void restoreMark(FileTensor &codes, const FileTensor &mark) {
  std::string key = formatsMark + codes.name;
  // A rank then reads only its own rows of a file that is as it was saved.
  if (codes.metadata && codes.metadata->contains(key))
    return;
  std::string text = mark.readBytes(0, mark.bytes);
  std::string checksum = printMarkTensor(codes.readBytes(0, codes.bytes), "");
  if (text.starts_with(checksum)) {
    auto metadata = std::make_shared<std::map<std::string, std::string>>();
    if (codes.metadata)
      *metadata = *codes.metadata;
    (*metadata)[key] = text.substr(checksum.size());
    codes.metadata = std::move(metadata);
  } else if (codes.memory) {
    // A file may have been converted since, which carries every tensor over.
    throw Error(concat(
        "'", codes.name, "' or '", mark.name,
        "' has changed since they were saved together; pass both as they were "
        "saved, or leave out the second if the first holds new weights"));
  }
}

void restoreMarks(Checkpoint &checkpoint) {
  auto &tensors = checkpoint.tensors;
  for (auto mark = tensors.begin(); mark != tensors.end();) {
    const std::string &name = mark->first;
    if (!name.ends_with(markTensorSuffix)) {
      ++mark;
      continue;
    }
    if (auto codes =
            tensors.find(name.substr(0, name.size() - markTensorSuffix.size()));
        codes != tensors.end())
      restoreMark(codes->second, mark->second);
    mark = tensors.erase(mark);
  }
}

} // namespace diecast
