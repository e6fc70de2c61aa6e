// Reads a parameter's values from a checkpoint, or from its masters.

#include "Weights/ParameterSource.h"

namespace diecast {
namespace {

class FileSource final : public ParameterSource {
public:
  explicit FileSource(const SavedTensor &tensor) : tensor(tensor) {}

  bool isEncodedAs(const Encoding &encoding) const override {
    return tensor.holds(encoding);
  }

  void copyPlane(const Encoding &encoding, size_t plane, Stretch entries,
                 void *destination) const override {
    tensor.readPlane(encoding, plane, entries, destination);
  }

  Losses read(int64_t first, std::span<float> values,
              Format format) const override {
    return tensor.readFloats(first, values, format);
  }

private:
  const SavedTensor &tensor;
};

class MasterSource final : public ParameterSource {
public:
  MasterSource(schedule::ParameterId id, DType type, int64_t elementsPerRank,
               const Masters &masters)
      : id(id), type(type), elementsPerRank(elementsPerRank), masters(masters) {
  }

  bool isEncodedAs(const Encoding &encoding) const override {
    return encoding.format == Format{type};
  }

  /// A master has only codes.
  void copyPlane(const Encoding &, size_t, Stretch entries,
                 void *destination) const override {
    std::memcpy(destination, find(entries.first), entries.bytes);
  }

  Losses read(int64_t first, std::span<float> values, Format) const override {
    loadFloats(type, find(first), values);
    return {};
  }

private:
  const std::byte *find(int64_t position) const {
    return masters.get(id, position / elementsPerRank) +
           countBytes(type, position % elementsPerRank);
  }

  schedule::ParameterId id;
  DType type;
  int64_t elementsPerRank;
  const Masters &masters;
};

} // namespace

std::unique_ptr<ParameterSource> createFileSource(const SavedTensor &tensor) {
  return std::make_unique<FileSource>(tensor);
}

std::unique_ptr<ParameterSource>
createMasterSource(const schedule::Schedule &schedule, schedule::ParameterId id,
                   const WeightLayout &layout, const Masters &masters) {
  const schedule::Parameter &parameter = schedule.parameters[id];
  return std::make_unique<MasterSource>(parameter.copyOf.value_or(id),
                                        parameter.storage.format.element,
                                        layout.getRows(id, 0).count, masters);
}

} // namespace diecast
