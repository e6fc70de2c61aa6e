// The version that the dialect writes into bytecode, and the properties of ops
// in each version.

#include "diecast/Dialect/IR/Dialect.h"

#include "diecast/Dialect/IR/Upgrade.h"
#include "mlir/Bytecode/BytecodeImplementation.h"

using namespace mlir;
using namespace diecast;

/// Raise it when an op's properties change, and read the older form in that
/// op's `readProperties`. Bytecode without a version reads as version 1.
constexpr uint64_t newestVersion = 3;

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

/// Reads optional attributes that bytecode has from `version` on.
static LogicalResult readSince(uint64_t version, DialectBytecodeReader &reader,
                               auto &...attributes) {
  return success(getVersion(reader) < version ||
                 (succeeded(reader.readOptionalAttribute(attributes)) && ...));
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
  writer.writeOptionalAttribute(all.group);
  writer.writeOptionalAttribute(all.stays_gathered);
  writer.writeOptionalAttribute(all.rules);
}

LogicalResult ParamOp::readProperties(DialectBytecodeReader &reader,
                                      OperationState &state) {
  auto &all = state.getOrAddProperties<Properties>();
  return failure(
      failed(reader.readAttribute(all.channels)) ||
      failed(reader.readOptionalAttribute(all.fail_on_overflow)) ||
      failed(reader.readOptionalAttribute(all.frozen)) ||
      failed(reader.readOptionalAttribute(all.gather)) ||
      failed(reader.readAttribute(all.sym_name)) ||
      failed(reader.readOptionalAttribute(all.reduce)) ||
      failed(reader.readOptionalAttribute(all.storage)) ||
      failed(reader.readAttribute(all.type)) ||
      failed(reader.readOptionalAttribute(all.wire)) ||
      failed(readSince(3, reader, all.group, all.stays_gathered, all.rules)));
}

void UseOp::writeProperties(DialectBytecodeWriter &writer) {
  const Properties &all = getProperties();
  writer.writeAttribute(all.compute);
  writer.writeAttribute(all.id);
  writer.writeAttribute(all.kind);
  writer.writeOptionalAttribute(all.module);
  writer.writeAttribute(all.output);
  writer.writeOptionalAttribute(all.unit);
  writer.writeOptionalAttribute(all.weight);
  writer.writeOptionalAttribute(all.channels);
  writer.writeOptionalAttribute(all.rules);
}

LogicalResult UseOp::readProperties(DialectBytecodeReader &reader,
                                    OperationState &state) {
  auto &all = state.getOrAddProperties<Properties>();
  return failure(failed(reader.readAttribute(all.compute)) ||
                 failed(reader.readAttribute(all.id)) ||
                 failed(reader.readAttribute(all.kind)) ||
                 failed(reader.readOptionalAttribute(all.module)) ||
                 failed(reader.readAttribute(all.output)) ||
                 failed(reader.readOptionalAttribute(all.unit)) ||
                 failed(reader.readOptionalAttribute(all.weight)) ||
                 failed(readSince(3, reader, all.channels, all.rules)));
}

void CastOp::writeProperties(DialectBytecodeWriter &writer) {
  const Properties &all = getProperties();
  writer.writeAttribute(all.kind);
  writer.writeOptionalAttribute(all.unfused);
  writer.writeOptionalAttribute(all.unit);
  writer.writeOptionalAttribute(all.use);
  writer.writeOptionalAttribute(all.channels);
}

LogicalResult CastOp::readProperties(DialectBytecodeReader &reader,
                                     OperationState &state) {
  auto &all = state.getOrAddProperties<Properties>();
  return failure(failed(reader.readAttribute(all.kind)) ||
                 failed(reader.readOptionalAttribute(all.unfused)) ||
                 failed(reader.readOptionalAttribute(all.unit)) ||
                 failed(reader.readOptionalAttribute(all.use)) ||
                 failed(readSince(3, reader, all.channels)));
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
