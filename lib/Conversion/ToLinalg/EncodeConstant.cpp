// Encodes a weight that is a constant, when it is compiled.

#include "ToLinalg/EncodeConstant.h"

#include "diecast/Dialect/Transforms/Import/Constants.h"
#include "diecast/Numerics/Losses.h"
#include "diecast/Numerics/RowEncoder.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace diecast;

SmallVector<Value> diecast::encodeConstant(OpBuilder &builder,
                                           ParamOp parameter,
                                           ElementsAttr value,
                                           TypeRange types) {
  Encoding storage = parameter.getEncoding(parameter.getStorageAttr());
  Encoding gather = parameter.getEncoding(parameter.getGatherAttr());
  DType type = *getDType(value.getType());
  auto given = getBytes(value);
  RowEncoder::Source source{
      [&](int64_t first, std::span<float> values, Format format) {
        return loadForEncoding(type, given.data() + countBytes(type, first),
                               format, values);
      }};
  // Encodes through `stages`, and checks what the last of them loses.
  auto encode = [&](const std::vector<Encoding> &stages, std::byte *codes) {
    auto encoder = std::make_unique<RowEncoder>(stages);
    encoder->findScales(source);
    encoder->encode(source, 0, storage.getNumElements(), codes);
    std::vector<std::string> warnings;
    reportLosses(parameter.getTensorName().str(), stages.back(),
                 encoder->takeLosses()[stages.size() - 1],
                 parameter.getFailOnOverflow(), warnings);
    return encoder;
  };

  std::vector<std::byte> bytes(storage.getCodes().getByteSize());
  std::unique_ptr<RowEncoder> encoder = encode({storage}, bytes.data());
  // The lowered code rounds to the gather format, and cannot fail there.
  if (gather != storage)
    encode({storage, gather}, /*codes=*/nullptr);

  SmallVector<Value> constants;
  for (auto [plane, layout] : llvm::enumerate(storage.getPlanes())) {
    bytes.resize(layout.getByteSize());
    if (plane != codesPlane)
      encoder->storePlane(plane, layout.getEntries(0, layout.getNumEntries()),
                          bytes.data());
    constants.push_back(arith::ConstantOp::create(
        builder, parameter.getLoc(),
        DenseElementsAttr::getFromRawBuffer(
            cast<ShapedType>(types[plane]),
            {reinterpret_cast<const char *>(bytes.data()), bytes.size()})));
  }
  return constants;
}
