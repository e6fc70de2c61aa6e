// Checks the operands of an op on an encoded weight, on any device.

#include "diecast/Runtime/WeightOp.h"

#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

#include <bit>

namespace diecast {

using enum OpShape::Kind;

WeightOp::WeightOp(OpShape given)
    : shape(std::move(given)), window(shape.getWindow()) {}

void WeightOp::checkAlignment(const char *name, const void *data,
                              int64_t bytes) {
  if (!data || std::bit_cast<uintptr_t>(data) % bytes)
    throw Error(concat("expected the ", name, " at a multiple of ", bytes,
                       " bytes, found ", data ? "another address" : "null"));
}

void WeightOp::checkRows(int64_t rows) const {
  if (rows < 0 ||
      rows > INT64_MAX / 8 / std::max<int64_t>({window.n, window.k, 1}))
    throw Error(concat("expected a number of rows, found ", rows));
}

void WeightOp::forEachBuffer(const Operands &operands,
                             const BufferVisitor &visit) const {
  Format format = shape.weight.format;
  if (shape.kind != Decode && shape.kind != Lookup)
    visit("input", operands.input, shape.input);
  if (shape.kind != Encode)
    visit("result", operands.result, shape.result);
  if (shape.kind != Measure)
    visit("codes", operands.codes, format.element);
  if (shape.kind != Measure && format.isScaled())
    visit("scales", operands.scales, format.getOnlyScale().type);
  if (shape.takesIndices())
    visit("indices", operands.indices, DType::I64);
  if (operands.maxima)
    visit("maxima", operands.maxima, DType::F32);
  if (shape.bias)
    visit("bias", operands.bias, *shape.bias);
}

Losses WeightOp::run(const Operands &operands) const {
  checkRows(operands.rows);
  if (operands.bias && !shape.bias)
    throw Error("found a bias, and the op was made without one");
  if ((shape.isProduct() || shape.kind == Lookup) && operands.rows == 0)
    return {};
  if (shape.kind == Lookup && shape.weight.getNumRows() == 0)
    throw Error("found an index into a weight that has no rows");
  if (shape.weight.getNumElements() == 0)
    return {};
  forEachBuffer(operands, [](const char *name, const void *data, DType type) {
    checkAlignment(name, data, getByteWidth(type));
  });
  return compute(operands);
}

} // namespace diecast
