// Encodes a weight that is a constant, when it is compiled.

#include "Conversion/ToLinalg/EncodeConstant.h"

#include "Dialect/Transforms/Constants.h"
#include "diecast/Numerics/Codec.h"
#include "diecast/Numerics/Tensor.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace diecast;

FailureOr<SmallVector<Value>> diecast::encodeConstant(OpBuilder &builder,
                                                      ParamOp parameter,
                                                      ElementsAttr value,
                                                      TypeRange types) {
  Encoding encoding = parameter.getEncoding(parameter.getStorageAttr());
  Format format = encoding.format;
  std::vector<float> values(value.size());
  loadFloats(*getDType(value.getType()), getBytes(value).data(), values);

  std::vector<float> scales(encoding.getNumScales());
  std::vector<char> codes(values.size() * getByteWidth(format.element));
  std::vector<char> storedScales(scales.size() * format.getScaleBytes());
  if (format.isScaled()) {
    updateAmax(encoding, 0, values, scales.data());
    for (float &scale : scales)
      scale = computeScale(format, scale);
    storeScales(format, scales, storedScales.data());
  }
  Losses losses = encode(encoding, 0, values, scales.data(), codes.data());
  if (losses.clipped && parameter.getFailOnOverflow())
    return emitError(parameter.getLoc())
           << "encoding '" << parameter.getName() << "' as " << format.getName()
           << " clipped " << losses.clipped
           << " of its values, and the policy says `overflow: error`";

  SmallVector<Value> constants;
  for (auto [type, bytes] : llvm::zip(types, std::array{&codes, &storedScales}))
    constants.push_back(arith::ConstantOp::create(
        builder, parameter.getLoc(),
        DenseElementsAttr::getFromRawBuffer(cast<ShapedType>(type), *bytes)));
  return constants;
}
