// The sizes of a schedule, each once.

#ifndef DIECAST_LIB_TARGET_SIZETABLE_H
#define DIECAST_LIB_TARGET_SIZETABLE_H

#include "diecast/Artifact/Schedule.h"
#include "mlir/IR/OpDefinition.h"

#include <map>

namespace diecast {

/// Appends to a schedule's list of sizes, and shares equal ones.
class SizeTable {
public:
  explicit SizeTable(std::vector<schedule::Size> &sizes) : sizes(sizes) {}

  schedule::SizeId getConstant(int64_t value);
  schedule::SizeId getInputDim(int64_t input, int64_t axis);
  schedule::SizeId getProduct(llvm::ArrayRef<schedule::SizeId> factors);

  /// Records the result of an `arith` op that SizeAnalysis accepts.
  void translate(mlir::Operation *op);

  void set(mlir::Value value, schedule::SizeId size) { ids[value] = size; }
  schedule::SizeId get(mlir::OpFoldResult size);

private:
  schedule::SizeId add(const schedule::Size &size);
  schedule::SizeId apply(schedule::Size::Op op,
                         std::vector<schedule::SizeId> operands);

  std::vector<schedule::Size> &sizes;
  std::map<std::tuple<schedule::Size::Op, int64_t, int64_t,
                      std::vector<schedule::SizeId>>,
           schedule::SizeId>
      known;
  llvm::DenseMap<mlir::Value, schedule::SizeId> ids;
};

} // namespace diecast

#endif // DIECAST_LIB_TARGET_SIZETABLE_H
