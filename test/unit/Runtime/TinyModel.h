// A small language model that uses every way of holding a weight.

#ifndef DIECAST_TEST_UNIT_RUNTIME_TINYMODEL_H
#define DIECAST_TEST_UNIT_RUNTIME_TINYMODEL_H

#include "Runtime/Builder.h"

namespace diecast::test {

/// logits = tanh(gain * (embed[ids] * up + bias)) * down[1:]^T * embed^T
///
/// `embed` has a scale for each row, and `up` for each column. `down` is stored
/// in bf16 and gathered with one scale. `gain` is a scalar in no group.
struct TinyModel : Builder {
  static constexpr int64_t vocabulary = 37, width = 24, hidden = 136;

  TinyModel();

  /// In plain loops, with a quantiser of its own.
  std::vector<float> computeReference(const std::vector<int64_t> &ids) const;
};

std::vector<int64_t> makeIds(int64_t count);
std::vector<TensorView> viewIds(const std::vector<int64_t> &ids);

/// Has the model's weights and some inputs in its folder, and a job for them.
class TinyModelTest : public FolderTest {
protected:
  void SetUp() override;
  void saveIds(const std::string &name, const std::vector<int64_t> &ids) const;

  TinyModel model;
  Job job;
};

} // namespace diecast::test

#endif // DIECAST_TEST_UNIT_RUNTIME_TINYMODEL_H
