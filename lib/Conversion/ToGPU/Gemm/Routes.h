// Sorts rows by their expert, and finds the expert that a block works for.

#ifndef DIECAST_CONVERSION_TOGPU_GEMM_ROUTES_H
#define DIECAST_CONVERSION_TOGPU_GEMM_ROUTES_H

#include "ToGPU/Emit/Kernel.h"

namespace diecast::emit {

/// The kernel takes each row's expert, the routes, and the number of rows; it
/// has a block of one warp for each expert. Routes are i32: where each expert's
/// rows begin, where the last one's end, and then the rows in that order.
void emitRouting(Kernel &kernel, int64_t experts);

/// One tile of rows. Each expert's rows begin a new one.
struct Route {
  Route(Emitter &e, mlir::Value routes, int64_t experts, int64_t tileRows,
        Int number);

  /// Where one of the expert's rows is among all.
  Int getRow(Int row) const;

  Int expert;
  /// How many rows the expert has; 0 if `number` is past the last tile.
  Int rows;
  /// This tile's number among the expert's own.
  Int tile;

private:
  Emitter &e;
  mlir::Value order;
};

} // namespace diecast::emit

#endif // DIECAST_CONVERSION_TOGPU_GEMM_ROUTES_H
