// Runs LLVM's code generator, and the programs that finish its work.

#include "Backend.h"

#include "diecast/Support/Error.h"
#include "diecast/Support/Files.h"
#include "diecast/Support/Temporaries.h"
#include "mlir/ExecutionEngine/OptUtils.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/GPU/GPUToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"

using namespace mlir;
using namespace diecast;

std::unique_ptr<llvm::Module>
diecast::translateKernels(Operation *kernels, llvm::TargetMachine &machine,
                          llvm::LLVMContext &context) {
  DialectRegistry registry;
  registerBuiltinDialectTranslation(registry);
  registerGPUDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  kernels->getContext()->appendDialectRegistry(registry);
  std::unique_ptr<llvm::Module> module =
      translateModuleToLLVMIR(kernels, context);
  if (module) {
    module->setTargetTriple(machine.getTargetTriple());
    module->setDataLayout(machine.createDataLayout());
  }
  return module;
}

FailureOr<std::string> diecast::generateCode(Location location,
                                             llvm::Module &module,
                                             llvm::TargetMachine &machine,
                                             unsigned level,
                                             llvm::CodeGenFileType type) {
  if (llvm::Error error =
          makeOptimizingTransformer(level, 0, &machine)(&module))
    return emitError(location, toString(std::move(error)));
  SmallString<0> code;
  llvm::raw_svector_ostream stream(code);
  llvm::legacy::PassManager passes;
  if (machine.addPassesToEmitFile(passes, stream, nullptr, type))
    return emitError(location)
           << "cannot write code for " << machine.getTargetTriple().str();
  passes.run(module);
  return std::string(code);
}

FailureOr<std::string> diecast::runTool(Location location, StringRef program,
                                        ArrayRef<StringRef> options,
                                        StringRef input, StringRef verb) {
  // Kernels can hold a model's constants, so their files are private.
  SmallString<128> parent;
  llvm::sys::path::system_temp_directory(/*erasedOnReboot=*/true, parent);
  std::optional<TemporaryFolder> folder;
  std::string source;
  try {
    source = folder.emplace(parent.c_str()).getPath() / "kernels.in";
    writeFile(source, input);
  } catch (const Error &error) {
    return emitError(location)
           << error.what() << "; set TMPDIR to a writable folder";
  }
  std::string result = source + ".out";

  SmallVector<StringRef> line{program};
  llvm::append_range(line, options);
  line.append({source, "-o", result});
  std::string problem;
  if (llvm::sys::ExecuteAndWait(program, line, std::nullopt, {}, 0, 0,
                                &problem))
    return emitError(location)
           << program << " failed to " << verb << " the kernels " << problem;
  auto bytes = llvm::MemoryBuffer::getFile(result);
  if (!bytes)
    return emitError(location)
           << "cannot read " << result << ": " << bytes.getError().message();
  return (*bytes)->getBuffer().str();
}
