// Builds kernels in the LLVM dialect into a shared object for this host.

#include "Pipelines/NativeCode.h"

#include "mlir/ExecutionEngine/OptUtils.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/TargetParser/Host.h"

using namespace mlir;
using namespace diecast;

/// Code goes no further than AVX2, so that an artifact moves between machines.
/// The time is in the GEMM kernels, which the runtime chooses where it runs.
static std::vector<std::string> chooseFeatures(const llvm::Triple &triple) {
  std::vector<std::string> features{"avx2", "fma", "f16c"};
  llvm::StringMap<bool> host = llvm::sys::getHostCPUFeatures();
  if (!triple.isX86() ||
      llvm::sys::Process::GetEnv("DIECAST_ISA") == "portable" ||
      !llvm::all_of(features,
                    [&](StringRef name) { return host.lookup(name); }))
    features.clear();
  return features;
}

static FailureOr<std::unique_ptr<llvm::TargetMachine>>
createMachine(Location location, schedule::Schedule &schedule) {
  static const bool isMissing = llvm::InitializeNativeTarget() ||
                                llvm::InitializeNativeTargetAsmPrinter();
  llvm::Triple triple(llvm::sys::getProcessTriple());
  std::string problem;
  const llvm::Target *target =
      llvm::TargetRegistry::lookupTarget(triple, problem);
  if (isMissing || !target)
    return emitError(location)
           << "cannot generate code for this host: " << problem;
  schedule.architecture = llvm::Triple::getArchTypeName(triple.getArch());
  schedule.features = chooseFeatures(triple);
  StringRef processor = triple.isX86() ? "x86-64" : "generic";
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return std::unique_ptr<llvm::TargetMachine>(target->createTargetMachine(
      triple, schedule.features.empty() ? processor : "x86-64-v3", "", options,
      llvm::Reloc::PIC_));
}

static LogicalResult writeObject(ModuleOp kernels, llvm::TargetMachine &machine,
                                 llvm::raw_pwrite_stream &object) {
  registerBuiltinDialectTranslation(*kernels.getContext());
  registerLLVMDialectTranslation(*kernels.getContext());
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> module =
      translateModuleToLLVMIR(kernels, context);
  if (!module)
    return failure();
  module->setTargetTriple(machine.getTargetTriple());
  module->setDataLayout(machine.createDataLayout());
  if (llvm::Error error =
          makeOptimizingTransformer(2, 0, &machine)(module.get()))
    return emitError(kernels.getLoc(), toString(std::move(error)));
  llvm::legacy::PassManager passes;
  if (machine.addPassesToEmitFile(passes, object, nullptr,
                                  llvm::CodeGenFileType::ObjectFile))
    return emitError(kernels.getLoc(),
                     "cannot write object code for this host");
  passes.run(*module);
  return success();
}

static FailureOr<std::string> findLinker(Location location) {
  if (auto beside =
          llvm::sys::findProgramByName("ld.lld", {DIECAST_LLVM_TOOLS}))
    return *beside;
  for (StringRef name : {"ld.lld-22", "ld.lld"})
    if (auto onPath = llvm::sys::findProgramByName(name))
      return *onPath;
  return emitError(location,
                   "found no ld.lld to link the kernels with; install lld-22");
}

LogicalResult diecast::buildNativeCode(ModuleOp kernels, Artifact &artifact) {
  Location loc = UnknownLoc::get(kernels.getContext());
  auto machine = createMachine(loc, artifact.schedule);
  if (failed(machine) || artifact.schedule.kernels.empty())
    return machine;
  FailureOr<std::string> linker = findLinker(loc);
  if (failed(linker))
    return failure();

  SmallString<128> object;
  int descriptor = -1;
  if (std::error_code error = llvm::sys::fs::createTemporaryFile(
          "diecast", "o", descriptor, object))
    return emitError(loc) << "cannot create a temporary file: "
                          << error.message()
                          << "; set TMPDIR to a writable folder";
  std::string library = (object + ".so").str();
  llvm::FileRemover objectRemover(object);
  llvm::FileRemover libraryRemover(library);
  llvm::raw_fd_ostream stream(descriptor, /*shouldClose=*/true);
  LogicalResult written = writeObject(kernels, **machine, stream);
  stream.close();
  if (std::error_code error = stream.error()) {
    stream.clear_error();
    return emitError(loc) << "cannot write " << object << ": "
                          << error.message();
  }
  if (failed(written))
    return failure();

  std::string problem;
  if (llvm::sys::ExecuteAndWait(*linker,
                                {*linker, "-shared", object, "-o", library},
                                std::nullopt, {}, 0, 0, &problem))
    return emitError(loc) << *linker << " failed to link the kernels "
                          << problem;
  auto bytes = llvm::MemoryBuffer::getFile(library);
  if (!bytes)
    return emitError(loc) << "cannot read " << library << ": "
                          << bytes.getError().message();
  artifact.library = (*bytes)->getBuffer();
  return success();
}
