// One op on an encoded weight, which runs on its caller's memory.

#ifndef DIECAST_RUNTIME_WEIGHTOP_H
#define DIECAST_RUNTIME_WEIGHTOP_H

#include "diecast/Numerics/Codec.h"
#include "diecast/Numerics/OpShape.h"

#include <functional>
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

  class Gpu;
  /// `simulated` is empty for a real GPU, and else the simulator's target.
  static std::shared_ptr<const Gpu> openGpu(int ordinal,
                                            const std::string &simulated);
  /// It ends with a null, and lives as long as the program does.
  static std::string_view getTargetName(const Gpu &gpu);

  // `shape` must be supported in these.

  /// The IR of an op that a GPU needs compiled.
  static std::string printSource(const OpShape &shape);
  static std::unique_ptr<WeightOp> createOnCpu(OpShape shape);
  /// `artifact` is the folder that the source was compiled to.
  static std::unique_ptr<WeightOp> createOnGpu(OpShape shape,
                                               std::shared_ptr<const Gpu> gpu,
                                               const std::string &artifact);

  WeightOp(const WeightOp &) = delete;
  virtual ~WeightOp() = default;

  virtual int64_t getWorkspaceBytes(int64_t /*rows*/) const { return 0; }

  /// Returns what encoding has lost.
  Losses run(const Operands &operands) const;

  const OpShape shape;

protected:
  explicit WeightOp(OpShape shape);

  using BufferVisitor =
      std::function<void(const char *name, const void *data, DType type)>;
  /// Visits each operand that the op reads or writes.
  void forEachBuffer(const Operands &operands,
                     const BufferVisitor &visit) const;
  static void checkAlignment(const char *name, const void *data, int64_t bytes);
  void checkRows(int64_t rows) const;

  /// There is at least one element to write.
  virtual Losses compute(const Operands &operands) const = 0;

  const WeightWindow window;
};

} // namespace diecast

#endif // DIECAST_RUNTIME_WEIGHTOP_H
