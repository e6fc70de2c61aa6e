// The version that the dialect writes into bytecode, and those that it reads.

#include "diecast/Dialect/IR/Dialect.h"

#include "mlir/Bytecode/BytecodeImplementation.h"

using namespace mlir;
using namespace diecast;

/// Raise it when an op's properties change, and read the older form in that
/// op's `readProperties`. Bytecode without a version reads as version 1.
constexpr uint64_t newestVersion = 2;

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
};

} // namespace

void DiecastDialect::registerBytecode() { addInterfaces<Bytecode>(); }

static uint64_t getVersion(DialectBytecodeReader &reader) {
  auto version = reader.getDialectVersion<DiecastDialect>();
  return succeeded(version) ? static_cast<const Version *>(*version)->number
                            : 1;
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
