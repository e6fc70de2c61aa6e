// Encodes a whole tensor that lies in memory.

#include "diecast/Numerics/EncodeWhole.h"

#include "diecast/Numerics/Losses.h"
#include "diecast/Numerics/RowEncoder.h"

namespace diecast {

EncodedTensor encodeWhole(const std::string &name, DType type,
                          const void *values,
                          const std::vector<Encoding> &stages,
                          bool failOnOverflow) {
  RowEncoder::Source source{[&](int64_t first, std::span<float> floats,
                                Format format) {
    return loadForEncoding(
        type, static_cast<const std::byte *>(values) + countBytes(type, first),
        format, floats);
  }};
  RowEncoder encoder(stages);
  encoder.findScales(source);

  EncodedTensor encoded;
  for (const PlaneLayout &layout : stages.back().getPlanes()) {
    size_t plane = encoded.planes.size();
    std::byte *bytes = encoded.planes.emplace_back(layout.getByteSize()).data();
    if (plane == codesPlane)
      encoder.encode(source, 0, stages.back().getNumElements(), bytes);
    else
      encoder.storePlane(plane, layout.getEntries(0, layout.getNumEntries()),
                         bytes);
  }
  StageLosses losses = encoder.takeLosses();
  for (size_t stage = 0; stage < stages.size(); ++stage)
    reportLosses(name, stages[stage], losses[stage], failOnOverflow,
                 encoded.warnings);
  return encoded;
}

} // namespace diecast
