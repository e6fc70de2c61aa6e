// Any text is refused with an Error, or is a sound manifest that reads back.

#include "Fuzzer.h"
#include "diecast/Artifact/Manifest.h"
#include "diecast/Support/Error.h"

using namespace diecast;

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  std::optional<Manifest> manifest;
  try {
    manifest = Manifest::parse({data, size}, "input");
  } catch (const Error &) {
    return 0;
  }
  int64_t end = 0;
  for (const Manifest::Tensor &tensor : manifest->getTensors()) {
    for (size_t plane = 0; plane < tensor.offsets.size(); ++plane) {
      require(tensor.offsets[plane] >= end, "no two planes overlap");
      end =
          tensor.offsets[plane] + tensor.encoding.getPlane(plane).getByteSize();
    }
    require(&manifest->getTensors()[manifest->find(tensor.name)] == &tensor,
            "a name finds its tensor");
  }
  require(end <= manifest->getByteSize(), "all tensors lie in the stream");
  std::string text = manifest->print();
  require(Manifest::parse(text, "printed").print() == text,
          "a printed manifest reads back");
  return 0;
}
