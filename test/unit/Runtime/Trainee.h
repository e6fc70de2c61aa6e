// A model whose gradients are its inputs, so that a test can choose them.

#ifndef DIECAST_TEST_UNIT_RUNTIME_TRAINEE_H
#define DIECAST_TEST_UNIT_RUNTIME_TRAINEE_H

#include "Runtime/Builder.h"

namespace diecast::test {

/// Its outputs are its parameters and copies, as steps see them.
struct Trainee : Builder {
  /// The gradient is the input `name`, in the dtype `reduce`.
  ParameterId addTrainable(const std::string &name, const Shape &shape,
                           const char *storage = "fp32",
                           const char *gather = "fp32",
                           DType reduce = DType::F32,
                           std::vector<float> values = {});
  /// With scales along the other axis.
  void addCopy(ParameterId id, const char *gather);

  /// Adds the steps. Parameters are gathered twice, and their copies once. The
  /// input `fate` goes to the kernel of that name, with all of it in flight.
  void finish();
};

/// Has uneven and empty shards, a scalar, and every dtype and kind of scale.
Trainee makeMixedTrainee();

/// Gives each local rank gradients from `makeGradient(rank, elements)`.
class Trainer {
public:
  using MakeGradient = std::function<std::vector<float>(int64_t, int64_t)>;

  Trainer(const Artifact &artifact, const SessionOptions &options,
          const std::string &weights);

  /// Random ones by default.
  void setGradients(const MakeGradient &makeGradient = {}, int64_t fate = 0);
  /// Subtracts `rate` times the latest gradients from the masters.
  void descend(float rate);
  /// Runs, descends and runs again. Returns, for each local rank, the bytes of
  /// its outputs and of every whole master.
  std::vector<std::string> train();

  Session session;

private:
  const Schedule &schedule;
  std::vector<std::vector<std::byte>> inputs;
};

std::vector<float> getFloats(const TensorView &tensor);
std::vector<float> getFloats(const MasterShard &master);

} // namespace diecast::test

#endif // DIECAST_TEST_UNIT_RUNTIME_TRAINEE_H
