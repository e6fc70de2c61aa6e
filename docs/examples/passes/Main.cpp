// Runs Diecast's passes between upstream's, under a policy held in memory.

#include "diecast/Pipelines/Pipelines.h"
#include "mlir/Dialect/Linalg/Passes.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Transforms/Passes.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  diecast::registerDialects(registry);
  mlir::MLIRContext context(registry);
  auto module = mlir::parseSourceFile(argc > 1 ? argv[1] : "-", &context);

  mlir::PassManager passes(&context);
  passes.addPass(mlir::createSymbolDCEPass());
  diecast::buildUpstreamPipeline(passes, {.policyText = R"(
      version: 1
      rules: [{kind: weight, storage: "fp8_e4m3:channel", compute: bf16}])"});
  passes.addPass(mlir::createLinalgGeneralizeNamedOpsPass());
  if (!module || mlir::failed(passes.run(*module)))
    return 1;
  module->print(llvm::outs());
}
