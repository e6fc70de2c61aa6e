// Builds a GPU's lowered kernels into assembly, and that into machine code.

#include "diecast/Target/DeviceCode.h"

#include "Backend.h"
#include "diecast/Conversion/Toolchain.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/DiagnosticPrinter.h"
#include "llvm/Support/BuryPointer.h"
#include "llvm/Support/CrashRecoveryContext.h"

#include <mutex>

using namespace mlir;
using namespace diecast;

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

static FailureOr<std::string> buildAssembly(gpu::GPUModuleOp kernels,
                                            const gpuabi::Target &chip,
                                            const Toolchain &toolchain) {
  Location loc = UnknownLoc::get(kernels.getContext());
  std::unique_ptr<llvm::TargetMachine> machine = toolchain.createMachine();
  DialectRegistry registry;
  toolchain.registerTranslation(registry);
  kernels.getContext()->appendDialectRegistry(registry);
  auto context = std::make_unique<llvm::LLVMContext>();
  FailureOr<std::string> assembly;
  std::string problem = catchErrors(*context, [&] {
    auto module = translateKernels(kernels, *machine, *context);
    if (module && succeeded(toolchain.link(loc, *module)))
      assembly = generateCode(loc, *module, *machine, /*level=*/3,
                              llvm::CodeGenFileType::AssemblyFile);
  });
  if (problem.empty())
    return assembly;
  // What LLVM abandoned half way cannot be destroyed.
  llvm::BuryPointer(std::move(context));
  return emitError(loc) << "LLVM cannot compile the kernels for "
                        << StringRef(chip.name) << ": " << problem;
}

LogicalResult diecast::buildDeviceCode(gpu::GPUModuleOp kernels, bool assemble,
                                       Artifact &artifact) {
  if (artifact.schedule.kernels.empty())
    return success();
  const gpuabi::Target &chip = *gpuabi::findTarget(artifact.schedule.target);
  std::unique_ptr<Toolchain> toolchain = Toolchain::create(chip);
  FailureOr<std::string> assembly = buildAssembly(kernels, chip, *toolchain);
  if (failed(assembly))
    return failure();
  artifact.library = std::move(*assembly);

  std::optional<Toolchain::Assembler> assembler = toolchain->findAssembler();
  if (!assemble || !assembler)
    return success();
  FailureOr<std::string> binary =
      runTool(UnknownLoc::get(kernels.getContext()), assembler->path,
              assembler->options, artifact.library, "assemble");
  if (failed(binary))
    return failure();
  artifact.cubin = std::move(*binary);
  return success();
}
