// Finds CUDA's libdevice and ptxas, and sets up LLVM's back end for PTX.

#include "diecast/Conversion/Toolchain.h"

#include "ToGPU/NVIDIA/Ptx.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "llvm/IR/Module.h"
#include "llvm/IRReader/IRReader.h"
#include "llvm/Linker/Linker.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

#include <filesystem>
#include <mutex>

using namespace mlir;
using namespace diecast;

/// A toolkit that the environment names is the only one looked at.
static SmallVector<std::string> listToolkits() {
  for (StringRef variable : {"CUDA_HOME", "CUDA_PATH"})
    if (auto folder = llvm::sys::Process::GetEnv(variable);
        folder && !folder->empty())
      return {*folder};
  SmallVector<std::string> folders{DIECAST_CUDA_ROOT};
  if (folders[0] != "/usr/local/cuda")
    folders.push_back("/usr/local/cuda");
  if (auto onPath = llvm::sys::findProgramByName("ptxas"))
    folders.push_back(
        std::filesystem::path(*onPath).parent_path().parent_path());
  return folders;
}

static std::optional<std::string> findInToolkit(ArrayRef<StringRef> files) {
  for (const std::string &folder : listToolkits())
    for (StringRef file : files)
      if (std::string path = folder + "/" + file.str();
          llvm::sys::fs::exists(path))
        return path;
  return std::nullopt;
}

static const llvm::Function *findMissingFunction(const llvm::Module &module) {
  for (const llvm::Function &function : module)
    if (function.isDeclaration() && !function.isIntrinsic() &&
        function.getName() != "__nvvm_reflect" && !function.use_empty())
      return &function;
  return nullptr;
}

static LogicalResult linkLibdevice(Location location, llvm::Module &module) {
  const llvm::Function *missing = findMissingFunction(module);
  if (!missing)
    return success();
  // The second is where Debian's packages put it.
  std::optional<std::string> path =
      findInToolkit({"nvvm/libdevice/libdevice.10.bc",
                     "lib/nvidia-cuda-toolkit/libdevice/libdevice.10.bc"});
  if (!path)
    return emitError(location)
           << "the model needs " << missing->getName()
           << " from CUDA's nvvm/libdevice/libdevice.10.bc, which is not in "
           << llvm::join(listToolkits(), " or ")
           << "; set CUDA_HOME to a CUDA toolkit";
  llvm::SMDiagnostic problem;
  std::unique_ptr<llvm::Module> library =
      llvm::getLazyIRFileModule(*path, problem, module.getContext());
  if (!library)
    return emitError(location)
           << "cannot read " << *path << ": " << problem.getMessage();
  library->setTargetTriple(module.getTargetTriple());
  library->setDataLayout(module.getDataLayout());
  if (llvm::Linker::linkModules(module, std::move(library),
                                llvm::Linker::LinkOnlyNeeded))
    return emitError(location) << "cannot link " << *path;
  if (const llvm::Function *left = findMissingFunction(module))
    return emitError(location) << *path << " does not define "
                               << left->getName() << "; use a newer toolkit";
  return success();
}

/// Leaves the PTX with kernels alone, which make no calls.
static void inlineHelpers(llvm::Module &module) {
  for (llvm::Function &function : module) {
    if (function.isDeclaration() ||
        function.getCallingConv() == llvm::CallingConv::PTX_Kernel)
      continue;
    function.setLinkage(llvm::GlobalValue::InternalLinkage);
    function.removeFnAttr(llvm::Attribute::NoInline);
    function.addFnAttr(llvm::Attribute::AlwaysInline);
  }
}

namespace {

class CudaToolchain final : public Toolchain {
public:
  explicit CudaToolchain(const gpuabi::Target &chip) : chip(chip) {}

  void registerTranslation(DialectRegistry &registry) const override {
    registerNVVMDialectTranslation(registry);
  }

  std::unique_ptr<llvm::TargetMachine> createMachine() const override {
    static std::once_flag once;
    std::call_once(once, [] {
      LLVMInitializeNVPTXTargetInfo();
      LLVMInitializeNVPTXTarget();
      LLVMInitializeNVPTXTargetMC();
      LLVMInitializeNVPTXAsmPrinter();
    });
    llvm::Triple triple(ptxTriple);
    // The back end is linked in, so this finds it.
    std::string problem;
    const llvm::Target *target =
        llvm::TargetRegistry::lookupTarget(triple, problem);
    // Products and sums then name their rounding, and ptxas fuses none either.
    llvm::TargetOptions options;
    options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
    return std::unique_ptr<llvm::TargetMachine>(target->createTargetMachine(
        triple, chip.name, getPtxFeatures(chip), options, std::nullopt,
        std::nullopt, llvm::CodeGenOptLevel::Aggressive));
  }

  LogicalResult link(Location location, llvm::Module &module) const override {
    if (failed(linkLibdevice(location, module)))
      return failure();
    inlineHelpers(module);
    return success();
  }

  std::optional<Assembler> findAssembler() const override {
    std::optional<std::string> path = findInToolkit({"bin/ptxas"});
    if (!path)
      return std::nullopt;
    return Assembler{*path, {"--gpu-name", chip.name}};
  }

private:
  const gpuabi::Target &chip;
};

} // namespace

std::unique_ptr<Toolchain> Toolchain::create(const gpuabi::Target &chip) {
  return std::make_unique<CudaToolchain>(chip);
}
