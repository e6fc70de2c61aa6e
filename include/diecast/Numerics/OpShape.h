// What one op on an encoded weight computes, without its operands.

#ifndef DIECAST_NUMERICS_OPSHAPE_H
#define DIECAST_NUMERICS_OPSHAPE_H

#include "diecast/Numerics/MatrixScales.h"

namespace diecast {

/// diecast-c/Ops.h describes the kinds and the dtypes.
struct OpShape {
  enum class Kind : uint8_t {
    Measure,
    Encode,
    Decode,
    Lookup,
    Linear,
    Experts
  };

  Kind kind = Kind::Decode;
  Encoding weight;
  std::vector<int64_t> channelAxes;
  int64_t axis = 1;
  DType input = DType::F32;
  DType compute = DType::F32;
  DType output = DType::F32;
  DType result = DType::F32;
  std::optional<DType> bias;

  bool isProduct() const {
    return kind == Kind::Linear || kind == Kind::Experts;
  }

  bool takesIndices() const {
    return kind == Kind::Lookup || kind == Kind::Experts;
  }
  /// Whether a GPU runs generated kernels for it, and not the runtime's own.
  bool isCompiled() const {
    return kind != Kind::Measure && kind != Kind::Encode;
  }

  /// All of a product's matrix. A stack must have three axes. For any other op,
  /// `n` is the elements in a row.
  WeightWindow getWindow() const {
    if (!isProduct())
      return {.n = weight.getNumColumns()};
    bool isStack = kind == Kind::Experts;
    int64_t rows = isStack ? weight.shape[1] : weight.getNumRows();
    int64_t columns = isStack ? weight.shape[2] : weight.getNumColumns();
    return {.isStack = isStack,
            .axis = axis,
            .n = axis ? rows : columns,
            .k = axis ? columns : rows};
  }

  /// False if there is no kernel for it.
  bool isSupported(bool isOnGpu) const {
    bool isEmpty = weight.getNumElements() == 0;
    if (isProduct())
      return !isEmpty && canFuse(weight, getWindow());
    if (!isOnGpu || !isCompiled())
      return true;
    return !isEmpty && (kind == Kind::Decode || weight.shape.size() == 2);
  }
};

} // namespace diecast

#endif // DIECAST_NUMERICS_OPSHAPE_H
