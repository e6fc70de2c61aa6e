// The version that the dialect writes into bytecode, and those that it reads.

#include "diecast/Dialect/IR/Dialect.h"

#include "mlir/Bytecode/BytecodeImplementation.h"

using namespace mlir;
using namespace diecast;

/// Raise it when an op's inherent attributes change, and read the older form in
/// `upgradeFromVersion`. Bytecode without a version reads as version 1.
constexpr uint64_t newestVersion = 1;

namespace {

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
      return std::make_unique<DialectVersion>();
    reader.emitError() << "expected version " << newestVersion
                       << " of the diecast dialect, found " << version
                       << "; this bytecode needs a newer diecast";
    return nullptr;
  }
};

} // namespace

void DiecastDialect::registerBytecode() { addInterfaces<Bytecode>(); }
