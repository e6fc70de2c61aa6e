// mlir-opt, with Diecast's dialect, passes and pipelines.

#include "diecast/Pipelines/Pipelines.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  diecast::registerDialects(registry);
  mlir::registerAllPasses();
  diecast::registerPasses();
  return mlir::asMainReturnCode(
      mlir::MlirOptMain(argc, argv, "Diecast's pass driver\n", registry));
}
