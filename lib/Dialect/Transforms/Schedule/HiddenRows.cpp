// The result of a query from which a mask hides every key by a finite score.

#include "Schedule/HiddenRows.h"

#include "diecast/Dialect/Analysis/Builders.h"

using namespace mlir;
using namespace diecast;

using Body = function_ref<Value(ImplicitLocOpBuilder &, ValueRange)>;

/// Its loops are the axes of the first input, and it reduces along the keys.
static Value createGeneric(ImplicitLocOpBuilder &b,
                           ArrayRef<LabelledTensor> inputs,
                           const LabelledTensor &destination, Body body) {
  StringRef loops = inputs.front().layout;
  auto getMap = [&](const LabelledTensor &operand) {
    auto axes = llvm::map_to_vector(
        operand.layout, [&](char axis) { return unsigned(loops.find(axis)); });
    return b.getMultiDimIdentityMap(loops.size()).getSubMap(axes);
  };
  SmallVector<AffineMap> maps = llvm::map_to_vector(inputs, getMap);
  maps.push_back(getMap(destination));
  auto iterators = llvm::map_to_vector(loops, [](char axis) {
    return axis == 'k' ? utils::IteratorType::reduction
                       : utils::IteratorType::parallel;
  });
  return linalg::GenericOp::create(
             b, destination.value.getType(),
             llvm::map_to_vector(inputs, [](auto &it) { return it.value; }),
             destination.value, maps, iterators,
             [&](OpBuilder &nested, Location location, ValueRange elements) {
               ImplicitLocOpBuilder in(location, nested);
               linalg::YieldOp::create(in, body(in, elements));
             })
      .getResult(0);
}

static LabelledTensor reduceKeys(ImplicitLocOpBuilder &b,
                                 const LabelledTensor &input, Type element,
                                 Body body) {
  size_t keys = input.layout.find('k');
  SmallVector<OpFoldResult> sizes =
      tensor::getMixedSizes(b, b.getLoc(), input.value);
  sizes.erase(sizes.begin() + keys);
  LabelledTensor result{
      createZeros(b, tensor::EmptyOp::create(b, sizes, element)),
      std::string(input.layout).erase(keys, 1)};
  result.value = createGeneric(b, input, result, body);
  return result;
}

Value diecast::averageHiddenRows(OpBuilder &builder,
                                 const LabelledTensor &result,
                                 const LabelledTensor &mask,
                                 const LabelledTensor &values) {
  ImplicitLocOpBuilder b(result.value.getLoc(), builder);
  LabelledTensor seesAny = reduceKeys(
      b, mask, b.getI1Type(), [](ImplicitLocOpBuilder &in, ValueRange flags) {
        return arith::OrIOp::create(in, flags[0], flags[1]);
      });

  Type f32 = b.getF32Type();
  Value keys =
      b.createOrFold<tensor::DimOp>(values.value, values.layout.find('k'));
  LabelledTensor mean = reduceKeys(
      b, values, f32, [&](ImplicitLocOpBuilder &in, ValueRange terms) {
        Value count = in.createOrFold<arith::SIToFPOp>(
            f32, in.createOrFold<arith::IndexCastOp>(in.getI64Type(), keys));
        Value one = arith::ConstantOp::create(in, in.getF32FloatAttr(1));
        // The second product rounds the probabilities to the values' dtype.
        Value share = convert(in, in.createOrFold<arith::DivFOp>(one, count),
                              terms[0].getType());
        share = convert(in, share, f32);
        Value term =
            arith::MulFOp::create(in, share, convert(in, terms[0], f32));
        return arith::AddFOp::create(in, terms[1], term);
      });

  Type element = getElementTypeOrSelf(result.value);
  return createGeneric(
      b, {result, seesAny, mean},
      {createEmptyLike(b, result.value, element), result.layout},
      [&](ImplicitLocOpBuilder &in, ValueRange each) {
        return arith::SelectOp::create(in, each[1], each[0],
                                       convert(in, each[2], element));
      });
}
