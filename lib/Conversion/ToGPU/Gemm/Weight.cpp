// The window on a parameter that one of a kernel's products reads.

#include "ToGPU/Gemm/Weight.h"

using namespace mlir;

namespace diecast::emit {

using Product = Gemm::Product;

Weight::Weight(Emitter &e, const Gemm &gemm, ArrayRef<ShardTable> tables,
               ArrayRef<Int> firstRows, const Choice &choice,
               std::optional<Int> expert)
    : e(e), gemm(gemm), product(choice.getIndex()), expert(expert),
      shards(tables, choice) {
  auto pick = [&](auto get) { return choice.pickNumber(gemm.products, get); };
  rows = pick([](const Product &it) { return it.n; });
  columns = e.i32(gemm.k);
  if (gemm.axis == 0)
    std::swap(rows, columns);
  auto isInLayer = [](const Product &it) { return it.parameter->isInLayer(); };
  firstRow =
      llvm::any_of(gemm.products, isInLayer)
          ? e.wrap(choice.pick(firstRows, std::identity()))
          : pick([](const Product &it) { return it.parameter->firstRow; });
  firstColumn =
      pick([](const Product &it) { return it.parameter->firstColumn; });
  allRows = pick([](const Product &it) { return it.parameter->matrix.rows; });
}

Matrix Weight::getMatrix() const {
  DType type = gemm.getWeightType();
  int64_t pitch = expert ? countBytes(type, gemm.getEncoding().shape[2])
                         : shards.getPitch();
  bool isAligned = llvm::all_of(gemm.products, [&](const Product &it) {
    return (pitch | countBytes(type, it.parameter->firstColumn)) % chunkBytes ==
           0;
  });
  // An expert's matrix is one row of the parameter.
  Value matrix = expert ? shards.getRowAddress(*expert) : nullptr;
  auto getRow = [*this, matrix, pitch, type](Int rowInWindow) {
    Int row = rowInWindow + firstRow;
    return e.advance(matrix ? e.advance(matrix, row.toI64() * pitch)
                            : shards.getRowAddress(row),
                     countBytes(type, firstColumn));
  };
  return {getRow, rows, countBytes(type, columns), type,
          e.constant(isAligned, e.getI1Type())};
}

void Weight::await(Int first, Int end) const {
  if (expert)
    return shards.await(*expert);
  shards.await(first + firstRow, end.min(rows) + (firstRow - 1));
}

Value Weight::loadScale(Int feature, Int position) const {
  Int row = (gemm.axis == 1 ? feature : position) + firstRow;
  Int column = (gemm.axis == 1 ? position : feature) + firstColumn;
  if (!expert)
    return shards.loadScale(row, column);
  return shards.loadScale(*expert, row * gemm.getEncoding().shape[2] + column);
}

} // namespace diecast::emit
