// The vendor's part in building a GPU's kernels, once they are lowered.

#ifndef DIECAST_CONVERSION_TOOLCHAIN_H
#define DIECAST_CONVERSION_TOOLCHAIN_H

#include "diecast/Artifact/GpuTarget.h"
#include "mlir/IR/DialectRegistry.h"
#include "mlir/IR/Location.h"

namespace llvm {
class Module;
class TargetMachine;
} // namespace llvm

namespace diecast {

class Toolchain {
public:
  /// A program that turns the kernels' assembly into machine code.
  struct Assembler {
    std::string path;
    llvm::SmallVector<llvm::StringRef> options;
  };

  static std::unique_ptr<Toolchain> create(const gpuabi::Target &chip);
  virtual ~Toolchain() = default;

  /// Lets the vendor's dialect be translated to LLVM IR.
  virtual void registerTranslation(mlir::DialectRegistry &registry) const = 0;
  virtual std::unique_ptr<llvm::TargetMachine> createMachine() const = 0;
  /// Defines the math functions that the kernels call, and marks every function
  /// but the kernels for inlining.
  virtual mlir::LogicalResult link(mlir::Location location,
                                   llvm::Module &module) const = 0;
  /// Empty if none is installed.
  virtual std::optional<Assembler> findAssembler() const = 0;
};

} // namespace diecast

#endif // DIECAST_CONVERSION_TOOLCHAIN_H
