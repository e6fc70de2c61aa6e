// Puts schedules and their files together by hand.

#ifndef DIECAST_TEST_UNIT_RUNTIME_BUILDER_H
#define DIECAST_TEST_UNIT_RUNTIME_BUILDER_H

#include "Support/Testing.h"
#include "diecast/Runtime/Job.h"

#include <atomic>
#include <map>

namespace diecast::test {

using namespace schedule;
using Shape = std::vector<int64_t>;

/// An artifact in the making, and the fp32 values of its parameters.
struct Builder : Artifact {
  SizeId addSize(Size size);
  SizeId addConstant(int64_t value);
  SizeId addProduct(SizeId rows, int64_t columns);
  BufferId addBuffer(SizeId elements, DType type = DType::F32);
  /// Adds a vector of any length, and returns its buffer.
  BufferId addInput(const std::string &name, DType type);
  SizeId getLength(BufferId id) const { return schedule.buffers[id].elements; }

  /// With no `values`, they are random.
  ParameterId addParameter(const std::string &name, const Shape &shape,
                           const char *format, int64_t channelAxis = 0,
                           std::vector<float> values = {});
  BufferId addDecode(ParameterId id);
  /// Gathers all parameters as one group, and outputs each one decoded.
  void outputParameters();

  void saveWeights(const std::string &path) const;

  std::map<std::string, std::vector<float>> weights;
};

/// What operator new has handed out so far.
extern std::atomic<size_t> allocatedBytes;

std::vector<float> makeRandom(int64_t count);

template <typename Element = float>
std::vector<Element> getValues(const TensorView &tensor) {
  const auto *data = static_cast<const Element *>(tensor.data);
  return {data, data + tensor.getNumElements()};
}

} // namespace diecast::test

#endif // DIECAST_TEST_UNIT_RUNTIME_BUILDER_H
