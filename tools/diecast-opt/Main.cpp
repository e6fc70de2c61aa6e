// mlir-opt, with Diecast's dialect, passes and pipelines.

#include "diecast/Pipelines/Pipelines.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/Support/CommandLine.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  diecast::registerDialects(registry);
  mlir::registerAllPasses();
  diecast::registerPasses();
  llvm::cl::SetVersionPrinter([](llvm::raw_ostream &out) {
    out << "diecast-opt " DIECAST_VERSION ", on MLIR " LLVM_VERSION_STRING "\n";
  });
  return mlir::asMainReturnCode(mlir::MlirOptMain(
      argc, argv,
      "Diecast's pass driver\n\n"
      "  diecast-opt model.mlir --diecast-pipeline='policy=fp8.yaml ranks=2'\n"
      "  diecast-opt model.mlir --diecast-upstream-pipeline=policy=fp8.yaml\n"
      "  diecast-opt model.mlir --diecast-import --diecast-apply-policy\n",
      registry));
}
