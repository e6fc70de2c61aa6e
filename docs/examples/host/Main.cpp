// A compiler with an op of its own, which lets Diecast fuse its Linears.

#include "diecast/Pipelines/HostPipeline.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassRegistry.h"

using namespace mlir;

namespace {
struct SquareOp : Op<SquareOp, OpTrait::OneOperand, OpTrait::OneResult> {
  using Op::Op;
  static StringRef getOperationName() { return "toy.square"; }
  static ArrayRef<StringRef> getAttributeNames() { return {}; }
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(SquareOp)
};

struct ToyDialect : Dialect {
  explicit ToyDialect(MLIRContext *context)
      : Dialect("toy", context, TypeID::get<ToyDialect>()) {
    addOperations<SquareOp>();
  }
  static StringRef getDialectNamespace() { return "toy"; }
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ToyDialect)
};

struct LowerToy : PassWrapper<LowerToy, OperationPass<ModuleOp>> {
  void runOnOperation() override {
    getOperation().walk([](SquareOp op) {
      IRRewriter(op).replaceOpWithNewOp<arith::MulFOp>(op, op.getOperand(),
                                                       op.getOperand());
    });
  }
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(LowerToy)
};
} // namespace

constexpr StringLiteral toLLVM = R"(convert-elementwise-to-linalg,
  one-shot-bufferize{bufferize-function-boundaries}, convert-linalg-to-loops,
  convert-scf-to-cf, gpu.module(convert-gpu-to-nvvm),
  finalize-memref-to-llvm{use-generic-functions}, gpu-to-llvm,
  reconcile-unrealized-casts, gpu-module-to-binary{format=isa})";

// host MODEL TARGET prints what mlir-runner runs.
int main(int argc, char **argv) {
  DialectRegistry registry;
  diecast::registerDialects(registry);
  registry.insert<ToyDialect>();
  registerAllPasses();
  MLIRContext context(registry);
  auto module = parseSourceFile<ModuleOp>(argc > 1 ? argv[1] : "-", &context);

  PassManager passes(&context);
  diecast::buildHostPipeline(passes, {.policy = "fp8-inference",
                                      .target = argc > 2 ? argv[2] : "sm_80"});
  passes.addPass(std::make_unique<LowerToy>());
  if (!module || failed(parsePassPipeline(toLLVM, passes)) ||
      failed(passes.run(*module)))
    return 1;
  module->print(llvm::outs());
}
