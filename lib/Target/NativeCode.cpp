// Builds kernels in the LLVM dialect into a shared object for this host.

#include "diecast/Target/NativeCode.h"

#include "Backend.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/TargetParser/Host.h"

#include <dlfcn.h>
#include <link.h>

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

static FailureOr<std::string> buildObject(ModuleOp kernels,
                                          llvm::TargetMachine &machine) {
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> module =
      translateKernels(kernels, machine, context);
  if (!module)
    return failure();
  return generateCode(kernels.getLoc(), *module, machine, /*level=*/2,
                      llvm::CodeGenFileType::ObjectFile);
}

/// Where a wheel keeps its own linker: in libexec, beside the folder of the
/// program or library that holds this code. It is empty if that is not known.
static std::string findBundledTools() {
  static const char anchor = 0;
  Dl_info symbol{};
  link_map *holder = nullptr;
  SmallString<256> file;
  if (!dladdr1(&anchor, &symbol, reinterpret_cast<void **>(&holder),
               RTLD_DL_LINKMAP) ||
      llvm::sys::fs::real_path(
          *holder->l_name ? holder->l_name : "/proc/self/exe", file))
    return "";
  return (llvm::sys::path::parent_path(file) + "/../libexec/diecast").str();
}

static FailureOr<std::string> findLinker(Location location) {
  if (auto known = llvm::sys::findProgramByName(
          "ld.lld", {findBundledTools(), DIECAST_LLVM_TOOLS}))
    return *known;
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

  FailureOr<std::string> object = buildObject(kernels, **machine);
  if (failed(object))
    return failure();
  FailureOr<std::string> library =
      runTool(loc, *linker, {"-shared"}, *object, "link");
  if (failed(library))
    return failure();
  artifact.library = std::move(*library);
  return success();
}
