// Checks the operands of an op on an encoded weight, on any device.

#include "diecast/Runtime/WeightOp.h"

#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

#include <bit>

namespace diecast {

using enum OpShape::Kind;

WeightOp::WeightOp(OpShape given)
    : shape(std::move(given)),
      window(shape.isProduct()
                 ? shape.getWindow()
                 : WeightWindow{.n = shape.weight.getNumColumns()}) {}

void WeightOp::check(const Buffer &buffer) const {
  int64_t alignment = getByteWidth(buffer.type);
  if (!buffer.data || std::bit_cast<uintptr_t>(buffer.data) % alignment)
    throw Error(concat("expected the ", buffer.name, " at a multiple of ",
                       alignment, " bytes, found ",
                       buffer.data ? "another address" : "null"));
}

Losses WeightOp::run(const Operands &operands) const {
  const Encoding &weight = shape.weight;
  bool takesIndices = shape.kind == Lookup || shape.kind == Experts;
  if (takesIndices || shape.kind == Linear) {
    int64_t most = INT64_MAX / 8 / std::max<int64_t>({window.n, window.k, 1});
    if (operands.rows < 0 || operands.rows > most)
      throw Error(concat("expected a number of rows, found ", operands.rows));
    if (operands.rows == 0 || window.n == 0)
      return {};
    if (weight.getNumRows() == 0)
      throw Error("found an index into a weight that has no rows");
  } else if (weight.getNumElements() == 0) {
    return {};
  }

  if (shape.kind != Decode && shape.kind != Lookup)
    check({"input", operands.input, shape.input});
  if (shape.kind != Encode)
    check({"result", operands.result, shape.result});
  if (shape.kind != Measure)
    check({"codes", operands.codes, weight.format.element});
  if (shape.kind != Measure && weight.format.isScaled())
    check({"scales", operands.scales, weight.format.getOnlyScale().type});
  if (takesIndices)
    check({"indices", operands.indices, DType::I64});
  if (operands.maxima)
    check({"maxima", operands.maxima, DType::F32});
  if (shape.bias)
    check({"bias", operands.bias, *shape.bias});
  else if (operands.bias)
    throw Error("found a bias, and the op was made without one");
  return compute(operands);
}

} // namespace diecast
