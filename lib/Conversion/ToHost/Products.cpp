// Replaces each fused GEMM by a call of a private function on memrefs.

#include "ToHost/Products.h"

#include "FloatBits.h"
#include "ToLinalg/Planes.h"
#include "diecast/Artifact/GpuABI.h"
#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "llvm/Support/InterleavedRange.h"

using namespace mlir;

namespace diecast::host {

Products::Products(Symbols &symbols, bool roundsInputs)
    : symbols(symbols), roundsInputs(roundsInputs),
      prototypes(ModuleOp::create(symbols.module.getLoc())) {
  symbols.module.push_back(*prototypes);
}

static Value getBuffer(ImplicitLocOpBuilder &b, Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  if (!type)
    return value;
  return bufferization::ToBufferOp::create(
      b, MemRefType::get(type.getShape(), type.getElementType()), value,
      /*read_only=*/true);
}

/// It comes from the host's allocator, and so lies where the host's tensors do.
static Value allocateLike(ImplicitLocOpBuilder &b, Value value, Type element) {
  auto type = cast<ShapedType>(value.getType());
  SmallVector<Value> sizes;
  for (int64_t axis : llvm::seq(type.getRank()))
    if (type.isDynamicDim(axis))
      sizes.push_back(linalg::createOrFoldDimOp(b, b.getLoc(), value, axis));
  return memref::AllocOp::create(b, MemRefType::get(type.getShape(), element),
                                 sizes,
                                 b.getI64IntegerAttr(gpuabi::shardAlignment));
}

Value Products::roundInput(FusedGemmOp op) {
  Value input = op.getInput();
  Type compute = op.getCompute();
  if (!roundsInputs || getElementTypeOrSelf(input) == compute)
    return input;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  if (op.getResult()) {
    // Products of one tensor, such as attention's three, share this.
    Value &shared = rounded[{input, compute}];
    b.setInsertionPointAfterValue(input);
    if (!shared)
      shared = convert(b, input, compute);
    return shared;
  }
  Value narrow = allocateLike(b, input, compute);
  fillElements(b, narrow, input,
               b.getMultiDimIdentityMap(op.getType().getRank()),
               [&](ImplicitLocOpBuilder &in, ValueRange elements) {
                 return expandRound(in, elements[0], compute);
               });
  b.setInsertionPointAfter(op);
  memref::DeallocOp::create(b, narrow);
  return narrow;
}

static Type getTensorType(Type type) {
  auto buffer = dyn_cast<MemRefType>(type);
  return buffer
             ? RankedTensorType::get(buffer.getShape(), buffer.getElementType())
             : type;
}

static func::FuncOp createPrototype(FusedGemmOp op, const Twine &name) {
  ImplicitLocOpBuilder b(op.getLoc(), op.getContext());
  Type result = getTensorType(op.getType());
  auto prototype = func::FuncOp::create(
      b, name.str(),
      b.getFunctionType(
          llvm::map_to_vector(op.getOperandTypes(), getTensorType), result));
  prototype->setAttr(annotation::stage, b.getStringAttr("diecast-schedule"));
  b.setInsertionPointToStart(prototype.addEntryBlock());
  auto copy = FusedGemmOp::create(b, result, prototype.getArguments(),
                                  op.getProperties());
  func::ReturnOp::create(b, copy.getResult());
  return prototype;
}

Product &Products::find(FusedGemmOp op,
                        const std::shared_ptr<const Weight> &weight,
                        TypeRange arguments) {
  std::string key;
  llvm::raw_string_ostream(key)
      << op->getPropertiesAsAttribute() << op.getWeight().getType()
      << llvm::interleaved_array(arguments) << int(weight->place) << ' '
      << weight->slot.rowsPerRank << ' ' << weight->stride
      << llvm::interleaved_array(weight->slot.offsets);
  auto [position, isNew] = positions.try_emplace(key, all.size());
  if (!isNew)
    return all[position->second];

  Product &product = all.emplace_back();
  std::string name = "diecast_gemm" + std::to_string(position->second);
  product.prototype = createPrototype(op, name);
  prototypes->push_back(product.prototype);
  product.weight = weight;
  product.hasExperts = op.getExperts() != nullptr;

  ImplicitLocOpBuilder b(op.getLoc(), op.getContext());
  product.function = symbols.add(
      func::FuncOp::create(b, name, b.getFunctionType(arguments, {})));
  product.function.setPrivate();
  // The body takes its buffers' addresses. Inlined, that would seem their last
  // use, and a host might free them before the product has run.
  product.function.setNoInline(true);
  b.setInsertionPointToStart(product.function.addEntryBlock());
  func::ReturnOp::create(b);

  ValueRange rest = product.function.getArguments();
  for (Value operand : product.prototype.getArguments())
    if (isa<TensorType>(operand.getType())) {
      product.buffers.map(operand, rest.front());
      rest = rest.drop_front();
    }
  product.weightBuffers = rest.take_front(weight->buffers.size());
  if (rest.size() > weight->buffers.size())
    product.ownRank = rest.back();
  return product;
}

static SmallVector<Value> getWeightBuffers(ImplicitLocOpBuilder &b,
                                           Symbols &symbols,
                                           const Weight &weight) {
  // A GPU's copy of a constant is found by its address, so that must last.
  if (weight.place == Weight::Place::Constant)
    return llvm::map_to_vector(weight.constants, [&](DenseElementsAttr plane) {
      return symbols.getGlobal(b, weight.name, plane);
    });
  SmallVector<Value> buffers = llvm::map_to_vector(
      weight.buffers, [&](Value buffer) { return getBuffer(b, buffer); });
  // Groups of different sizes can then share their kernels.
  if (weight.place == Weight::Place::Gathered)
    buffers[0] = memref::CastOp::create(
        b, MemRefType::get(ShapedType::kDynamic, b.getI8Type()), buffers[0]);
  return buffers;
}

void Products::call(Entry &entry, FusedGemmOp op) {
  op.getInputMutable().set(roundInput(op));
  ImplicitLocOpBuilder b(op.getLoc(), op);
  SmallVector<Value> arguments;
  for (Value operand : op->getOperands().drop_back())
    if (isa<ShapedType>(operand.getType()))
      arguments.push_back(getBuffer(b, operand));
  Value destination =
      op.getResult()
          ? allocateLike(b, op.getInit(), op.getType().getElementType())
          : op.getInit();
  arguments.push_back(destination);
  std::shared_ptr<const Weight> weight = entry.weights.at(op.getWeight());
  arguments.append(getWeightBuffers(b, symbols, *weight));
  if (weight->place == Weight::Place::Arguments && !weight->isWhole())
    arguments.push_back(entry.ownRank);

  func::CallOp::create(
      b, find(op, weight, ValueRange(arguments).getTypes()).function,
      arguments);
  if (Value result = op.getResult()) {
    Value tensor = bufferization::ToTensorOp::create(
        b, result.getType(), destination, /*restrict=*/true, /*writable=*/true);
    result.replaceAllUsesWith(tensor);
  }
  op.erase();
}

void checkExperts(ImplicitLocOpBuilder &b, Value answer) {
  cf::AssertOp::create(b, arith::TruncIOp::create(b, b.getI1Type(), answer),
                       "an expert's number is outside its stack");
}

} // namespace diecast::host
