// A warp's share of attention's two products, for one tile of keys.

#ifndef DIECAST_CONVERSION_TOGPU_ATTENTION_PRODUCTS_H
#define DIECAST_CONVERSION_TOGPU_ATTENTION_PRODUCTS_H

#include "ToGPU/Attention/Softmax.h"

namespace diecast::emit::attention {

/// Q K', for the block's queries and the tile of keys at `keys`.
RowValues multiplyByKeys(const QueryBlock &block, mlir::Value keys);

/// Adds weights * V to each row's sums, for the tile of values at `values`. The
/// four lanes of a row take turns along it, with `Tiling::sumRun` sums each.
void addWeightedValues(const QueryBlock &block, const RowValues &weights,
                       mlir::Value values, Partials &rows);

} // namespace diecast::emit::attention

#endif // DIECAST_CONVERSION_TOGPU_ATTENTION_PRODUCTS_H
