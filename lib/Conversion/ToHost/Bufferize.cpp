// Lets upstream's one-shot bufferisation take Diecast's ops to memrefs.

#include "diecast/Conversion/ExternalModels.h"

#include "ToLinalg/Planes.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Bufferization/IR/DstBufferizableOpInterfaceImpl.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace mlir::bufferization;
using namespace diecast;

namespace {

/// Gives an op the dense buffers that kernels need, whatever layouts the host's
/// tensors have got.
class DenseBuffers {
public:
  DenseBuffers(Operation *op, RewriterBase &rewriter,
               const BufferizationOptions &options,
               const BufferizationState &state)
      : op(op), rewriter(rewriter), options(options), state(state) {}

  /// Null for null, and after a failure.
  Value read(Value tensor) {
    Value buffer = tensor ? get(tensor) : Value();
    if (!buffer || isDense(buffer))
      return buffer;
    Value dense = allocate(buffer, getElementTypeOrSelf(buffer));
    copy(buffer, dense);
    return dense;
  }

  Value write(Value tensor) {
    destination = get(tensor);
    return written = !destination || isDense(destination)
                         ? destination
                         : allocate(destination, getElementTypeOrSelf(tensor));
  }

  /// A new destination in the shape of `like`.
  Value create(Value like, Type element) {
    return destination = written = allocate(like, element);
  }

  /// Replaces the op by its destination, once `build` has filled that.
  LogicalResult replace(function_ref<void()> build) {
    if (hasFailed)
      return failure();
    build();
    if (written != destination)
      copy(written, destination);
    replaceOpWithBufferizedValues(rewriter, op, destination);
    return failure(hasFailed);
  }

private:
  static bool isDense(Value buffer) {
    return cast<MemRefType>(buffer.getType()).getLayout().isIdentity();
  }

  Value check(FailureOr<Value> value) {
    hasFailed |= failed(value);
    return value.value_or(Value());
  }

  Value get(Value tensor) {
    return check(getBuffer(rewriter, tensor, options, state));
  }

  Value allocate(Value like, Type element) {
    if (hasFailed)
      return {};
    auto type = cast<ShapedType>(like.getType());
    SmallVector<Value> sizes;
    for (int64_t axis : llvm::seq(type.getRank()))
      if (type.isDynamicDim(axis))
        sizes.push_back(
            memref::DimOp::create(rewriter, op->getLoc(), like, axis));
    auto buffer = dyn_cast<MemRefType>(type);
    std::optional<Attribute> space =
        buffer ? buffer.getMemorySpace()
               : options.defaultMemorySpaceFn(cast<TensorType>(type));
    return check(options.createAlloc(
        rewriter, op->getLoc(),
        MemRefType::get(type.getShape(), element, AffineMap(),
                        space.value_or(Attribute())),
        sizes));
  }

  void copy(Value from, Value to) {
    hasFailed = hasFailed ||
                failed(options.createMemCpy(rewriter, op->getLoc(), from, to));
  }

  Operation *op;
  RewriterBase &rewriter;
  const BufferizationOptions &options;
  const BufferizationState &state;
  Value destination;
  Value written;
  bool hasFailed = false;
};

/// For an op that ignores the values of its destination.
template <typename Model, typename Op>
struct OverwritingModel : DstBufferizableOpInterfaceExternalModel<Model, Op> {
  bool bufferizesToMemoryRead(Operation *op, OpOperand &operand,
                              const AnalysisState & /*state*/) const {
    return !cast<Op>(op).isDpsInit(&operand);
  }
};

struct FusedGemmModel : OverwritingModel<FusedGemmModel, FusedGemmOp> {
  LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                          const BufferizationOptions &options,
                          BufferizationState &state) const {
    auto product = cast<FusedGemmOp>(op);
    DenseBuffers buffers(op, rewriter, options, state);
    SmallVector<Value> operands;
    for (Value operand : op->getOperands().drop_back())
      operands.push_back(
          isa<TensorType>(operand.getType()) ? buffers.read(operand) : operand);
    operands.push_back(buffers.write(product.getInit()));
    return buffers.replace([&] {
      FusedGemmOp::create(rewriter, op->getLoc(), TypeRange(), operands,
                          product.getProperties());
    });
  }
};

struct LookupModel : OverwritingModel<LookupModel, LookupOp> {
  LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                          const BufferizationOptions &options,
                          BufferizationState &state) const {
    auto lookup = cast<LookupOp>(op);
    DenseBuffers buffers(op, rewriter, options, state);
    Value indices = buffers.read(lookup.getIndices());
    Value rows = buffers.write(lookup.getInit());
    return buffers.replace([&] {
      DecodeOp::create(rewriter, op->getLoc(), lookup.getTable(), indices,
                       rows);
    });
  }
};

/// For an op whose result is a new buffer.
template <typename Model, typename Op>
struct AllocatingModel : BufferizableOpInterface::ExternalModel<Model, Op> {
  bool bufferizesToAllocation(Operation * /*op*/, Value /*value*/) const {
    return true;
  }
  bool bufferizesToMemoryRead(Operation * /*op*/, OpOperand & /*operand*/,
                              const AnalysisState & /*state*/) const {
    return true;
  }
  bool bufferizesToMemoryWrite(Operation * /*op*/, OpOperand & /*operand*/,
                               const AnalysisState & /*state*/) const {
    return false;
  }
  AliasingValueList getAliasingValues(Operation * /*op*/,
                                      OpOperand & /*operand*/,
                                      const AnalysisState & /*state*/) const {
    return {};
  }
  FailureOr<BufferLikeType>
  getBufferType(Operation * /*op*/, Value value,
                const BufferizationOptions &options,
                const BufferizationState & /*state*/,
                SmallVector<Value> & /*stack*/) const {
    auto type = cast<TensorType>(value.getType());
    return cast<BufferLikeType>(getMemRefTypeWithStaticIdentityLayout(
        type, options.defaultMemorySpaceFn(type).value_or(Attribute())));
  }
};

struct CastModel : AllocatingModel<CastModel, CastOp> {
  LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                          const BufferizationOptions &options,
                          BufferizationState &state) const {
    auto whole = cast<CastOp>(op);
    DenseBuffers buffers(op, rewriter, options, state);
    Value wide = buffers.create(whole, getElementTypeOrSelf(whole));
    return buffers.replace([&] {
      DecodeOp::create(rewriter, op->getLoc(), whole.getSource(), Value(),
                       wide);
    });
  }
};

struct RoundModel : AllocatingModel<RoundModel, RoundOp> {
  LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                          const BufferizationOptions &options,
                          BufferizationState &state) const {
    FailureOr<Value> source =
        getBuffer(rewriter, op->getOperand(0), options, state);
    if (failed(source))
      return failure();
    auto type = cast<ShapedType>(op->getResult(0).getType());
    DenseBuffers buffers(op, rewriter, options, state);
    Value rounded = buffers.create(*source, type.getElementType());
    return buffers.replace([&] {
      ImplicitLocOpBuilder b(op->getLoc(), rewriter);
      fillElements(
          b, rounded, *source, b.getMultiDimIdentityMap(type.getRank()),
          [&](ImplicitLocOpBuilder &in, ValueRange elements) -> Value {
            return RoundOp::create(in, type.getElementType(), elements[0]);
          });
    });
  }
};

/// A gradient's type changes when its reduction is lowered, so that comes
/// first.
struct ReduceModel : AllocatingModel<ReduceModel, ReduceStartOp> {
  LogicalResult bufferize(Operation *op, RewriterBase & /*rewriter*/,
                          const BufferizationOptions & /*options*/,
                          BufferizationState & /*state*/) const {
    return emitError(op->getLoc())
           << "gradients are reduced on tensors, so bufferise a training step "
              "after diecast-lower-to-host, and not with the option bufferize";
  }
};

} // namespace

void diecast::registerBufferizationModels(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, DiecastDialect *) {
    context->loadDialect<BufferizationDialect, memref::MemRefDialect>();
    CastOp::attachInterface<CastModel>(*context);
    FusedGemmOp::attachInterface<FusedGemmModel>(*context);
    LookupOp::attachInterface<LookupModel>(*context);
    ReduceStartOp::attachInterface<ReduceModel>(*context);
    RoundOp::attachInterface<RoundModel>(*context);
  });
}
