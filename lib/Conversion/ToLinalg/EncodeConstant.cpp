// Encodes a weight that is a constant, when it is compiled.

#include "ToLinalg/EncodeConstant.h"

#include "ToLinalg/Planes.h"
#include "diecast/Dialect/Transforms/Import/Constants.h"
#include "diecast/Numerics/EncodeWhole.h"

using namespace mlir;
using namespace diecast;

SmallVector<DenseElementsAttr> diecast::encodeConstant(ParamOp parameter,
                                                       ElementsAttr value,
                                                       const Encoding &form) {
  std::vector<Encoding> stages{
      parameter.getEncoding(parameter.getStorageAttr())};
  if (form != stages.front())
    stages.push_back(form);
  EncodedTensor encoded = encodeWhole(
      parameter.getTensorName().str(), *getDType(value.getType()),
      getBytes(value).data(), stages, parameter.getFailOnOverflow());
  SmallVector<DenseElementsAttr> planes;
  for (auto [plane, bytes] : llvm::enumerate(encoded.planes))
    planes.push_back(DenseElementsAttr::getFromRawBuffer(
        getPlaneType(parameter.getContext(), form, plane),
        {reinterpret_cast<const char *>(bytes.data()), bytes.size()}));
  return planes;
}
