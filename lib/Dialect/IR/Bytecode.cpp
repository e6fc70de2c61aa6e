// The version that the dialect writes into bytecode, and the upgrade of older
// ones.

#include "diecast/Dialect/IR/Dialect.h"

#include "diecast/Dialect/IR/Annotations.h"
#include "mlir/Bytecode/BytecodeImplementation.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;
using namespace diecast;

/// Raise it when an op's properties change, and read the older form in that
/// op's `readProperties`. Bytecode without a version reads as version 1.
constexpr uint64_t newestVersion = 3;

/// A parameter was no symbol, so it may have the name of a function.
static void makeParametersSymbols(ModuleOp module) {
  SmallVector<ParamOp> parameters(module.getOps<ParamOp>());
  for (ParamOp op : parameters)
    op->remove();
  SymbolTable symbols(module);
  for (ParamOp op : llvm::reverse(parameters)) {
    op.setSymNameAttr(ParamOp::chooseSymbol(op.getSymNameAttr(), symbols));
    module.getBody()->push_front(op);
  }
}

/// Calls named a lowered kernel without its module, which was the last op. A
/// launch in IR that no pass had lowered needed no declaration.
static void resolveKernels(ModuleOp module) {
  SymbolTable symbols(module);
  for (func::FuncOp entry : llvm::to_vector(module.getOps<func::FuncOp>())) {
    auto stage = entry->getAttrOfType<StringAttr>(annotation::stage);
    if (Operation *last = &module.getBody()->back();
        stage && stage.getValue().starts_with("diecast-lower-to") &&
        last->hasAttr(SymbolTable::getSymbolAttrName())) {
      referToKernelsIn(last, entry);
      continue;
    }
    entry.walk([&](LaunchOp op) {
      for (auto name : op.getKernels().getAsRange<SymbolRefAttr>())
        if (!symbols.lookup(name.getRootReference())) {
          auto kernel =
              func::FuncOp::create(op.getLoc(), name.getRootReference(),
                                   FunctionType::get(op.getContext(), {}, {}));
          kernel.setPrivate();
          symbols.insert(kernel);
        }
    });
  }
}

static void upgradeToVersion3(Operation *root) {
  // Only the bias of a fused GEMM was optional.
  root->walk([](FusedGemmOp op) {
    auto &sizes = op.getProperties().operandSegmentSizes;
    if (sizes[0] == 0)
      sizes = {1, 1, 0, op->getNumOperands() == 4, 1};
  });
  root->walk([](ModuleOp module) {
    makeParametersSymbols(module);
    resolveKernels(module);
  });
}

namespace {

struct Version : DialectVersion {
  explicit Version(uint64_t number) : number(number) {}
  uint64_t number;
};

/// Types and attributes are written in their textual form, which is the
/// default.
struct Bytecode : BytecodeDialectInterface {
  explicit Bytecode(Dialect *dialect) : BytecodeDialectInterface(dialect) {}

  void writeVersion(DialectBytecodeWriter &writer) const override {
    writer.writeVarInt(newestVersion);
  }

  std::unique_ptr<DialectVersion>
  readVersion(DialectBytecodeReader &reader) const override {
    uint64_t version = 0;
    if (failed(reader.readVarInt(version)))
      return nullptr;
    if (version <= newestVersion)
      return std::make_unique<Version>(version);
    reader.emitError() << "expected version " << newestVersion
                       << " of the diecast dialect, found " << version
                       << "; this bytecode needs a newer diecast";
    return nullptr;
  }

  LogicalResult
  upgradeFromVersion(Operation *root,
                     const DialectVersion &version) const override {
    if (static_cast<const Version &>(version).number < 3)
      upgradeToVersion3(root);
    return success();
  }
};

/// The name that a fused GEMM with experts had before version 3. MLIR reads an
/// op only under a registered name. No op of this class is ever made.
struct ExpertGemm : Op<ExpertGemm, BytecodeOpInterface::Trait> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ExpertGemm)
  using Op::Op;

  static StringRef getOperationName() { return "diecast.expert_gemm"; }
  static ArrayRef<StringRef> getAttributeNames() { return {}; }

  static void rename(OperationState &state) {
    state.name =
        OperationName(FusedGemmOp::getOperationName(), state.getContext());
  }

  static ParseResult parse(OpAsmParser &parser, OperationState &state) {
    rename(state);
    return FusedGemmOp::parse(parser, state);
  }

  static LogicalResult readProperties(DialectBytecodeReader &reader,
                                      OperationState &state) {
    rename(state);
    state.getOrAddProperties<FusedGemmOp::Properties>().operandSegmentSizes = {
        1, 1, 1, 0, 1};
    return FusedGemmOp::readProperties(reader, state);
  }

  void writeProperties(DialectBytecodeWriter & /*writer*/) {}

  /// MLIR's generic syntax would make one.
  LogicalResult verify() { return emitOpError("is now diecast.fused_gemm"); }
};

} // namespace

void DiecastDialect::registerBytecode() {
  addInterfaces<Bytecode>();
  addOperations<ExpertGemm>();
}

static uint64_t getVersion(DialectBytecodeReader &reader) {
  auto version = reader.getDialectVersion<DiecastDialect>();
  return succeeded(version) ? static_cast<const Version *>(*version)->number
                            : 1;
}

// In the order of version 1, where `sym_name` was `name`.
void ParamOp::writeProperties(DialectBytecodeWriter &writer) {
  const Properties &all = getProperties();
  writer.writeAttribute(all.channels);
  writer.writeOptionalAttribute(all.fail_on_overflow);
  writer.writeOptionalAttribute(all.frozen);
  writer.writeOptionalAttribute(all.gather);
  writer.writeAttribute(all.sym_name);
  writer.writeOptionalAttribute(all.reduce);
  writer.writeOptionalAttribute(all.storage);
  writer.writeAttribute(all.type);
  writer.writeOptionalAttribute(all.wire);
}

LogicalResult ParamOp::readProperties(DialectBytecodeReader &reader,
                                      OperationState &state) {
  auto &all = state.getOrAddProperties<Properties>();
  return failure(failed(reader.readAttribute(all.channels)) ||
                 failed(reader.readOptionalAttribute(all.fail_on_overflow)) ||
                 failed(reader.readOptionalAttribute(all.frozen)) ||
                 failed(reader.readOptionalAttribute(all.gather)) ||
                 failed(reader.readAttribute(all.sym_name)) ||
                 failed(reader.readOptionalAttribute(all.reduce)) ||
                 failed(reader.readOptionalAttribute(all.storage)) ||
                 failed(reader.readAttribute(all.type)) ||
                 failed(reader.readOptionalAttribute(all.wire)));
}

void FusedGemmOp::writeProperties(DialectBytecodeWriter &writer) {
  const Properties &all = getProperties();
  writer.writeAttribute(all.axis);
  writer.writeAttribute(all.compute);
  writer.writeAttribute(all.offsets);
  writer.writeAttribute(all.output);
  writer.writeSparseArray(ArrayRef<int32_t>(all.operandSegmentSizes));
}

LogicalResult FusedGemmOp::readProperties(DialectBytecodeReader &reader,
                                          OperationState &state) {
  auto &all = state.getOrAddProperties<Properties>();
  if (failed(reader.readAttribute(all.axis)) ||
      failed(reader.readAttribute(all.compute)) ||
      failed(reader.readAttribute(all.offsets)) ||
      failed(reader.readAttribute(all.output)))
    return failure();
  // Operands are read later, so upgradeToVersion3 counts those of older ops.
  if (getVersion(reader) < 3)
    return success();
  return reader.readSparseArray(
      MutableArrayRef<int32_t>(all.operandSegmentSizes));
}

void AttentionOp::writeProperties(DialectBytecodeWriter &writer) {
  const Properties &all = getProperties();
  writer.writeOptionalAttribute(all.causal);
  writer.writeAttribute(all.compute);
  writer.writeAttribute(all.layouts);
  writer.writeOptionalAttribute(all.safe);
  writer.writeAttribute(all.scale);
  writer.writeAttribute(all.scores);
  writer.writeSparseArray(ArrayRef<int32_t>(all.operandSegmentSizes));
}

LogicalResult AttentionOp::readProperties(DialectBytecodeReader &reader,
                                          OperationState &state) {
  auto &all = state.getOrAddProperties<Properties>();
  if (failed(reader.readOptionalAttribute(all.causal)) ||
      failed(reader.readAttribute(all.compute)) ||
      failed(reader.readAttribute(all.layouts)) ||
      failed(reader.readOptionalAttribute(all.safe)) ||
      failed(reader.readAttribute(all.scale)) ||
      failed(reader.readAttribute(all.scores)))
    return failure();
  if (getVersion(reader) >= 2)
    return reader.readSparseArray(
        MutableArrayRef<int32_t>(all.operandSegmentSizes));
  // Only the mask was optional, and it has a layout if it is there.
  all.operandSegmentSizes = {1, 1, 1, all.layouts.size() > 4, 1, 0, 0};
  return success();
}
