// Encodes a weight that is a constant, when it is compiled.

#include "ToLinalg/EncodeConstant.h"

#include "diecast/Dialect/Transforms/Import/Constants.h"
#include "diecast/Numerics/Losses.h"
#include "diecast/Numerics/Tensor.h"
#include "diecast/Support/Error.h"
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
  try {
    std::vector<std::string> warnings;
    auto check = [&](const Encoding &stage, Losses losses) {
      reportLosses(parameter.getTensorName().str(), stage, losses,
                   parameter.getFailOnOverflow(), warnings);
    };
    check(encoding,
          roundTrip(encoding, 0, values, scales.data(), codes.data()));
    // The lowered code rounds to the gather format, and cannot fail there.
    if (Encoding gather = parameter.getEncoding(parameter.getGatherAttr());
        gather != encoding && !gather.format.isScaled())
      check(gather, encode(gather, 0, values, nullptr,
                           std::vector<float>(values.size()).data()));
  } catch (const Error &error) {
    return emitError(parameter.getLoc(), error.what());
  }

  SmallVector<Value> constants;
  for (auto [type, bytes] : llvm::zip(types, std::array{&codes, &storedScales}))
    constants.push_back(arith::ConstantOp::create(
        builder, parameter.getLoc(),
        DenseElementsAttr::getFromRawBuffer(cast<ShapedType>(type), *bytes)));
  return constants;
}
