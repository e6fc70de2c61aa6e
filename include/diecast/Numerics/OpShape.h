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
  int64_t axis = 1;
  DType input = DType::F32;
  DType compute = DType::F32;
  DType output = DType::F32;
  DType result = DType::F32;
  std::optional<DType> bias;

  bool isProduct() const {
    return kind == Kind::Linear || kind == Kind::Experts;
  }

  /// All of a product's matrix. A stack must have three axes.
  WeightWindow getWindow() const {
    bool isStack = kind == Kind::Experts;
    int64_t rows = isStack ? weight.shape[1] : weight.getNumRows();
    int64_t columns = isStack ? weight.shape[2] : weight.getNumColumns();
    return {.isStack = isStack,
            .axis = axis,
            .n = axis ? rows : columns,
            .k = axis ? columns : rows};
  }

  /// False for a product that no kernel fuses.
  bool isSupported() const {
    return !isProduct() ||
           (weight.getNumElements() > 0 && canFuse(weight, getWindow()));
  }
};

} // namespace diecast

#endif // DIECAST_NUMERICS_OPSHAPE_H
