// The result of a query from which a mask hides every key by a finite score.

#ifndef DIECAST_LIB_DIALECT_TRANSFORMS_SCHEDULE_HIDDENROWS_H
#define DIECAST_LIB_DIALECT_TRANSFORMS_SCHEDULE_HIDDENROWS_H

#include "Schedule/LabelledTensor.h"

namespace diecast {

/// All of such a query's scores are equal, so it gets the mean of the values.
/// Returns `result` with that in those rows. Heads must not share values.
mlir::Value averageHiddenRows(mlir::OpBuilder &builder,
                              const LabelledTensor &result,
                              const LabelledTensor &mask,
                              const LabelledTensor &values);

} // namespace diecast

#endif // DIECAST_LIB_DIALECT_TRANSFORMS_SCHEDULE_HIDDENROWS_H
