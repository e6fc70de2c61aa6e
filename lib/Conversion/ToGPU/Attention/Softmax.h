// The softmax of a row whose keys come a few at a time.

#ifndef DIECAST_CONVERSION_TOGPU_ATTENTION_SOFTMAX_H
#define DIECAST_CONVERSION_TOGPU_ATTENTION_SOFTMAX_H

#include "ToGPU/Attention/QueryBlock.h"

namespace diecast::emit::attention {

/// A row's result over some of its keys. With each key's power being
/// exp(score - peak), `total` adds the powers and `sums` adds power * value.
struct Partial {
  mlir::Value peak;
  mlir::Value total;
  Values sums;
};

using Partials = llvm::SmallVector<Partial, 4>;

/// For a loop to carry them.
Values flatten(llvm::ArrayRef<Partial> rows);
Partials unflatten(llvm::ArrayRef<mlir::Value> values, size_t rows);

class OnlineSoftmax {
public:
  explicit OnlineSoftmax(const QueryBlock &block);

  /// The result over no keys.
  Partial start(int64_t sums) const;
  /// Rounds and scales the first product's sums, ready for the masks.
  void prepare(RowValues &scores) const;

  /// Makes powers of a row's next scores, which four lanes have between them.
  /// Raises the peak to cover them, and adds this lane's to its total.
  void advance(Partial &row, Values &scores) const;
  /// Adds the totals of those four lanes, after the last `advance`.
  void addTotals(Partial &row) const;
  /// Makes probabilities of scores, given the peak and total of all keys.
  void normalise(const Partial &row, Values &scores) const;

  /// The result over the keys of both.
  Partial merge(const Partial &first, const Partial &second) const;
  /// The row's result in fp32, given all of its keys.
  Values finish(const Partial &row) const;

private:
  mlir::Value getPower(mlir::Value score, mlir::Value peak) const;
  mlir::Value roundAsScore(mlir::Value value) const;

  const QueryBlock &block;
  Kernel &e;
  const Attention &attention;
  /// Whether the scale waits for the exponent, which has a factor anyway.
  bool scalesLater;
};

/// Joins the rows of the block's warps, and those of the tile's other splits,
/// always in the order of their keys, and writes the result.
void writeResult(const QueryBlock &block, const OnlineSoftmax &softmax,
                 const Partials &rows);

} // namespace diecast::emit::attention

#endif // DIECAST_CONVERSION_TOGPU_ATTENTION_SOFTMAX_H
