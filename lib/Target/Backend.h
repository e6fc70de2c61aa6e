// Runs LLVM's code generator, and the programs that finish its work.

#ifndef DIECAST_LIB_TARGET_BACKEND_H
#define DIECAST_LIB_TARGET_BACKEND_H

#include "mlir/IR/Operation.h"
#include "llvm/IR/Module.h"
#include "llvm/Target/TargetMachine.h"

namespace diecast {

/// Null after an error.
std::unique_ptr<llvm::Module> translateKernels(mlir::Operation *kernels,
                                               llvm::TargetMachine &machine,
                                               llvm::LLVMContext &context);

/// Optimises `module`, and returns its object code or assembly.
mlir::FailureOr<std::string> generateCode(mlir::Location location,
                                          llvm::Module &module,
                                          llvm::TargetMachine &machine,
                                          unsigned level,
                                          llvm::CodeGenFileType type);

/// Runs `program options... INPUT -o OUTPUT` on temporary files, and returns
/// the output. `verb` says in messages what it does to the kernels.
mlir::FailureOr<std::string> runTool(mlir::Location location,
                                     llvm::StringRef program,
                                     llvm::ArrayRef<llvm::StringRef> options,
                                     llvm::StringRef input,
                                     llvm::StringRef verb);

} // namespace diecast

#endif // DIECAST_LIB_TARGET_BACKEND_H
