// Finds the causal band, or the window, among a mask's conditions.

#ifndef DIECAST_DIALECT_TRANSFORMS_SCHEDULE_MASKPARTS_H
#define DIECAST_DIALECT_TRANSFORMS_SCHEDULE_MASKPARTS_H

#include "diecast/Dialect/Analysis/Sizes.h"

namespace diecast {

/// A sum of multiples of the key's index, the query's, and sizes.
struct LinearSum {
  int64_t key = 0;
  int64_t query = 0;
  int64_t constant = 0;
  llvm::SmallVector<std::pair<mlir::Value, int64_t>> sizes = {};
};

/// A mask as a band, and the conditions that no band can stand for.
struct MaskParts {
  /// Each is at least 0 where a key is seen, and depends on key - query.
  llvm::SmallVector<LinearSum> bounds;
  /// Each has the given value where a key is seen. Without bounds there is only
  /// one, which is the mask's element.
  llvm::SmallVector<std::pair<mlir::Value, bool>> others;
};

/// `element` is what the mask's generic yields, and `loops` has the letter of
/// each of its loops. A mask that is added has no bounds, unless it adds only 0
/// and -inf.
MaskParts splitMask(mlir::Value element, llvm::StringRef loops,
                    const SizeAnalysis &sizes);

} // namespace diecast

#endif // DIECAST_DIALECT_TRANSFORMS_SCHEDULE_MASKPARTS_H
