// A plugin with ops that Diecast has never seen, as a host compiler's would be.

#include "diecast/Dialect/IR/Dialect.h"
#include "diecast/Dialect/IR/Interfaces.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Tools/Plugins/DialectPlugin.h"

using namespace mlir;
using namespace diecast;

namespace {

/// An op with one result and no effects, which joins in through `Interface`.
template <typename Concrete, template <typename> class Interface>
struct HostOp : Op<Concrete, OpTrait::OneResult, MemoryEffectOpInterface::Trait,
                   Interface> {
  using HostOp::Op::Op;
  static ArrayRef<StringRef> getAttributeNames() { return {}; }
  static void getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &) {}
};

/// Reverses the order of the axes.
struct FlipOp : HostOp<FlipOp, ViewOpInterface::Trait> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(FlipOp)
  using HostOp::HostOp;
  static StringRef getOperationName() { return "host.flip"; }

  static std::optional<StridedView> applyTo(StridedView view) {
    std::ranges::reverse(view.axes);
    return view;
  }
  static bool keepsElements() { return true; }
};

/// Moves elements in a way that strides cannot describe.
struct ShuffleOp : HostOp<ShuffleOp, ViewOpInterface::Trait> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ShuffleOp)
  using HostOp::HostOp;
  static StringRef getOperationName() { return "host.shuffle"; }

  static std::optional<StridedView> applyTo(const StridedView & /*source*/) {
    return std::nullopt;
  }
};

/// Multiplies two matrices.
struct DotOp : HostOp<DotOp, ContractionOpInterface::Trait> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(DotOp)
  using HostOp::HostOp;
  static StringRef getOperationName() { return "host.dot"; }

  Value buildLinalg(OpBuilder &builder) {
    Type type = (*this)->getResult(0).getType();
    if (!isa<FloatType>(getElementTypeOrSelf(type)))
      return {};
    Value zeros =
        arith::ConstantOp::create(builder, getLoc(), builder.getZeroAttr(type));
    return linalg::MatmulOp::create(builder, getLoc(), (*this)->getOperands(),
                                    zeros)
        .getResult(0);
  }
};

/// Decodes its last operand, which must have the type of its attribute `reads`.
struct DecodeOp : HostOp<DecodeOp, StoredUserOpInterface::Trait> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(DecodeOp)
  using HostOp::HostOp;
  static StringRef getOperationName() { return "host.decode"; }

  bool canRead(OpOperand &operand) {
    return (*this)->getAttr("reads") == TypeAttr::get(operand.get().getType());
  }
};

struct HostDialect : Dialect {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(HostDialect)
  static constexpr StringLiteral getDialectNamespace() { return "host"; }

  explicit HostDialect(MLIRContext *context)
      : Dialect(getDialectNamespace(), context, TypeID::get<HostDialect>()) {
    context->loadDialect<DiecastDialect>();
    addOperations<FlipOp, ShuffleOp, DotOp, DecodeOp>();
  }

  /// `!host.int4` is a stored [4, 32] matrix, in a format that Diecast lacks.
  Type parseType(DialectAsmParser &parser) const override {
    static constexpr Plane scales[] = {
        {Plane::Role::Scale, DType::F32, Plane::perChannel}};
    static constexpr FormatRow row{"int4:channel", DType::I4, scales};
    if (parser.parseKeyword("int4"))
      return {};
    return StoredType::get(getContext(),
                           Encoding::get({4, 32}, Format(row), {0}), false);
  }
};

} // namespace

extern "C" DialectPluginLibraryInfo mlirGetDialectPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "Host", "1",
          [](DialectRegistry *registry) { registry->insert<HostDialect>(); }};
}
