// Compiles one fused GEMM, from its shape and format alone.

#include "diecast/Pipelines/CompileLinear.h"

#include "diecast/Dialect/IR/Annotations.h"
#include "diecast/Pipelines/Compile.h"
#include "diecast/Support/Error.h"

using namespace mlir;
using namespace diecast;

/// As `diecast-fuse` would leave it. The weight is a buffer, which is whole.
static void buildLinear(ModuleOp module, const LinearShape &shape) {
  auto b = ImplicitLocOpBuilder::atBlockEnd(module.getLoc(), module.getBody());
  auto getType = [&](ArrayRef<int64_t> extents, DType type) {
    return RankedTensorType::get(extents, getFloatType(b.getContext(), type));
  };
  Encoding encoding = shape.getEncoding();
  ParamOp weight =
      ParamOp::create(b, "weight", getType(encoding.shape, DType::F32),
                      ArrayRef<int64_t>(1 - shape.axis));
  auto format = b.getAttr<FormatAttr>(shape.format);
  weight.setStorageAttr(format);
  weight.setGatherAttr(format);
  weight.setReduceAttr(b.getAttr<FormatAttr>(Format()));
  weight.setWireAttr(format);
  weight.setFrozen(true);

  SmallVector<Type> arguments{
      b.getType<StoredType>(encoding, /*shard=*/false),
      getType({ShapedType::kDynamic, shape.k}, shape.compute)};
  if (shape.bias)
    arguments.push_back(getType(shape.n, *shape.bias));
  RankedTensorType result =
      getType({ShapedType::kDynamic, shape.n}, shape.output);
  auto entry =
      func::FuncOp::create(b, "linear", b.getFunctionType(arguments, result));
  entry.setArgAttr(0, annotation::buffer, SymbolRefAttr::get(weight));
  entry->setAttr(annotation::stage, b.getStringAttr("diecast-fuse"));
  entry->setAttr(annotation::ranks, b.getI64IntegerAttr(1));

  b.setInsertionPointToStart(entry.addEntryBlock());
  Value input = entry.getArgument(1);
  Value rows = tensor::DimOp::create(b, input, 0);
  auto product = FusedGemmOp::create(
      b, result, input, entry.getArgument(0), /*experts=*/Value(),
      shape.bias ? entry.getArgument(2) : Value(),
      tensor::EmptyOp::create(b, result, rows), shape.axis,
      ArrayRef<int64_t>{0, 0}, getElementTypeOrSelf(input),
      result.getElementType());
  func::ReturnOp::create(b, product.getResult());
}

Artifact diecast::compileLinear(const LinearShape &shape,
                                const std::string &target) {
  DialectRegistry registry;
  registerDialects(registry);
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.loadDialect<DiecastDialect, func::FuncDialect>();
  std::string errors;
  context.getDiagEngine().registerHandler([&](Diagnostic &diagnostic) {
    errors += (errors.empty() ? "" : "\n") + diagnostic.str();
  });
  OwningOpRef<ModuleOp> module = ModuleOp::create(UnknownLoc::get(&context));
  buildLinear(*module, shape);
  FailureOr<Artifact> artifact =
      compile(*module, {.target = target, .assemble = true});
  if (failed(artifact))
    throw Error(errors);
  return std::move(*artifact);
}
