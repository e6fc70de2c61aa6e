// One op on an encoded weight, which runs on its caller's memory.

#ifndef DIECAST_RUNTIME_WEIGHTOP_H
#define DIECAST_RUNTIME_WEIGHTOP_H

#include "diecast/Numerics/Codec.h"
#include "diecast/Numerics/OpShape.h"

#include <memory>

namespace diecast {

/// Members throw Error. Several threads may call them at once.
class WeightOp {
public:
  /// As DiecastOpCall describes them.
  struct Operands {
    int64_t rows = 0;
    int64_t threads = 0;
    void *stream = nullptr;
    void *workspace = nullptr;
    const void *input = nullptr;
    const int64_t *indices = nullptr;
    const void *bias = nullptr;
    void *result = nullptr;
    const float *maxima = nullptr;
    void *codes = nullptr;
    void *scales = nullptr;
  };

  /// `shape` must be supported.
  static std::unique_ptr<WeightOp> createOnCpu(OpShape shape);

  WeightOp(const WeightOp &) = delete;
  virtual ~WeightOp() = default;

  /// Returns what encoding has lost.
  Losses run(const Operands &operands) const;

  const OpShape shape;

protected:
  explicit WeightOp(OpShape shape);

  /// Memory that the op reads or writes.
  struct Buffer {
    const char *name;
    const void *data;
    DType type;
  };

  /// Throws Error if the op cannot use it.
  virtual void check(const Buffer &buffer) const;
  /// There is at least one element to write.
  virtual Losses compute(const Operands &operands) const = 0;

  /// Those of a product. Of a lookup, `n` is the elements in a row.
  const WeightWindow window;
};

} // namespace diecast

#endif // DIECAST_RUNTIME_WEIGHTOP_H
