// Any file is refused with an Error, or has tensors that can all be read.

#include "Fuzzer.h"
#include "diecast/Checkpoint/SavedWeights.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/MemoryFile.h"

using namespace diecast;

static void checkBytes(const FileTensor &tensor, const std::string &file) {
  TensorView view{.shape = tensor.shape};
  try {
    view.element = tensor.getElementType();
  } catch (const Error &) {
    return;
  }
  require(view.getByteSize() <= std::ssize(file) - tensor.offset,
          "a tensor lies inside its file");
  std::string read(view.getByteSize(), '\0');
  tensor.read(0, view.getNumElements(), read.data());
  require(read == file.substr(tensor.offset, read.size()),
          "a tensor has the file's bytes");
}

/// Looks for a tied pair and a stack of experts, and decodes what it finds.
static void checkWeights(const std::string &path) {
  static const WeightRequest requests[] = {
      {{"model.fc.weight", "model.head.weight"}, {2, 4}, DType::F32, true},
      {{"model.experts.down_proj"}, {2, 2, 2}, DType::F32, true}};
  SavedWeights weights = findSavedWeights(path, requests);
  require(weights.tensors.size() == 2, "each request has an answer");
  for (const std::optional<SavedTensor> &tensor : weights.tensors) {
    std::vector<float> values(8);
    if (tensor)
      tensor->readFloats(0, values, Format{});
  }
}

static void check(const std::string &bytes) {
  MemoryFile file("the input", bytes);
  try {
    for (const FileTensor &tensor : openSafetensors(file.getPath()))
      checkBytes(tensor, bytes);
    checkWeights(file.getPath());
  } catch (const Error &) {
    return;
  }
}

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  std::string input(data, size);
  check(input);
  // Few mutations would keep the length right, so the input is a header too.
  uint64_t length = size;
  check(std::string(reinterpret_cast<const char *>(&length), sizeof length) +
        input + std::string(256, '\x3C'));
  return 0;
}
