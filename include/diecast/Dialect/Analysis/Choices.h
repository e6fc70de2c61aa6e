// Keeps on each diecast.param which rules chose its dtypes, for reports.

#ifndef DIECAST_DIALECT_ANALYSIS_CHOICES_H
#define DIECAST_DIALECT_ANALYSIS_CHOICES_H

#include "diecast/Dialect/IR/Dialect.h"

namespace diecast {

/// The attribute that holds the choices of the tensor, or of one of its uses: a
/// dictionary from a field's key to its rule's `file:line`.
inline std::string getChoicesName(UseOp use = {}) {
  return use ? "rules_of_use" + std::to_string(use.getId()) : "rules";
}

} // namespace diecast

#endif // DIECAST_DIALECT_ANALYSIS_CHOICES_H
