// Builds kernels in the LLVM and NVVM dialects into PTX.

#include "diecast/Target/DeviceCode.h"

#include "Backend.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/DiagnosticPrinter.h"
#include "llvm/IRReader/IRReader.h"
#include "llvm/Linker/Linker.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/BuryPointer.h"
#include "llvm/Support/CrashRecoveryContext.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/TargetSelect.h"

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

static FailureOr<std::unique_ptr<llvm::TargetMachine>>
createMachine(Location location, NVVM::NVVMTargetAttr chip) {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });
  llvm::Triple triple(chip.getTriple());
  std::string problem;
  const llvm::Target *target =
      llvm::TargetRegistry::lookupTarget(triple, problem);
  if (!target)
    return emitError(location) << "cannot generate PTX: " << problem;
  // Products and sums then name their rounding, and ptxas fuses none either.
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return std::unique_ptr<llvm::TargetMachine>(target->createTargetMachine(
      triple, chip.getChip(), chip.getFeatures(), options, std::nullopt,
      std::nullopt, llvm::CodeGenOptLevel::Aggressive));
}

/// Returns what LLVM would have ended the process with, if anything.
static std::string catchErrors(llvm::LLVMContext &context,
                               function_ref<void()> work) {
  std::string problem;
  context.setDiagnosticHandlerCallBack(
      [](const llvm::DiagnosticInfo *info, void *text) {
        llvm::raw_string_ostream stream(*static_cast<std::string *>(text));
        llvm::DiagnosticPrinterRawOStream printer(stream);
        if (info->getSeverity() == llvm::DS_Error)
          info->print(printer);
      },
      &problem);
  // The handler belongs to the process.
  static std::mutex mutex;
  std::scoped_lock lock(mutex);
  llvm::ScopedFatalErrorHandler handler(
      [](void *text, const char *reason, bool) {
        *static_cast<std::string *>(text) = reason;
        llvm::CrashRecoveryContext::GetCurrent()->HandleExit(1);
      },
      &problem);
  llvm::CrashRecoveryContext::Enable();
  bool hasReturned = llvm::CrashRecoveryContext().RunSafely(work);
  llvm::CrashRecoveryContext::Disable();
  context.setDiagnosticHandlerCallBack(nullptr);
  return hasReturned || !problem.empty() ? problem : "it crashed";
}

static FailureOr<std::string> buildPtx(gpu::GPUModuleOp kernels,
                                       NVVM::NVVMTargetAttr chip) {
  Location loc = UnknownLoc::get(kernels.getContext());
  auto machine = createMachine(loc, chip);
  if (failed(machine))
    return failure();
  auto context = std::make_unique<llvm::LLVMContext>();
  FailureOr<std::string> ptx;
  std::string problem = catchErrors(*context, [&] {
    auto module = translateKernels(kernels, **machine, *context);
    if (!module || failed(linkLibdevice(loc, *module)))
      return;
    inlineHelpers(*module);
    ptx = generateCode(loc, *module, **machine, chip.getO(),
                       llvm::CodeGenFileType::AssemblyFile);
  });
  if (problem.empty())
    return ptx;
  // What LLVM abandoned half way cannot be destroyed.
  llvm::BuryPointer(std::move(context));
  return emitError(loc) << "LLVM cannot compile the kernels for "
                        << chip.getChip() << ": " << problem;
}

LogicalResult diecast::buildDeviceCode(gpu::GPUModuleOp kernels, bool assemble,
                                       Artifact &artifact) {
  if (artifact.schedule.kernels.empty())
    return success();
  auto chip = cast<NVVM::NVVMTargetAttr>(kernels.getTargetsAttr()[0]);
  FailureOr<std::string> ptx = buildPtx(kernels, chip);
  if (failed(ptx))
    return failure();
  artifact.library = std::move(*ptx);

  std::optional<std::string> ptxas = findInToolkit({"bin/ptxas"});
  if (!assemble || !ptxas)
    return success();
  FailureOr<std::string> cubin =
      runTool(UnknownLoc::get(kernels.getContext()), *ptxas,
              {"--gpu-name", chip.getChip()}, artifact.library, "assemble");
  if (failed(cubin))
    return failure();
  artifact.cubin = std::move(*cubin);
  return success();
}
