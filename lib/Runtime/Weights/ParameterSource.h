// Where a parameter's values are encoded from: a checkpoint, or its masters.

#ifndef DIECAST_LIB_RUNTIME_WEIGHTS_PARAMETERSOURCE_H
#define DIECAST_LIB_RUNTIME_WEIGHTS_PARAMETERSOURCE_H

#include "Training/Masters.h"
#include "diecast/Checkpoint/SavedTensor.h"

namespace diecast {

/// Members take consecutive elements of one local rank's rows, from position
/// `first` of the whole tensor. Threads may call them at once.
class ParameterSource {
public:
  virtual ~ParameterSource() = default;

  /// True if its planes can be taken byte for byte.
  virtual bool isEncodedAs(const Encoding &encoding) const = 0;
  /// As SavedTensor::readPlane.
  virtual void copyPlane(const Encoding &encoding, size_t plane,
                         Stretch entries, void *destination) const = 0;

  /// Gives the fp32 that is to be encoded in `format`.
  virtual Losses read(int64_t first, std::span<float> values,
                      Format format) const = 0;
};

/// `tensor` must outlive the result.
std::unique_ptr<ParameterSource> createFileSource(const SavedTensor &tensor);

/// For a trainable parameter, or a copy of one.
std::unique_ptr<ParameterSource>
createMasterSource(const schedule::Schedule &schedule, schedule::ParameterId id,
                   const WeightLayout &layout, const Masters &masters);

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_WEIGHTS_PARAMETERSOURCE_H
