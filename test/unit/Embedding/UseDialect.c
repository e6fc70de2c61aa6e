// Uses the dialect and the passes through MLIR's C API, for lit to check.

#include "diecast-c/Compiler.h"
#include "diecast-c/Dialect.h"
#include "mlir-c/Pass.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static const char model[] =
    "!x = tensor<2x64xf32> !w = tensor<64x32xf32> !y = tensor<2x32xf32>\n"
    "func.func @f(%x: !x, %w: !w {diecast.param = \"w\"}) -> !y {\n"
    "  %z = arith.constant dense<0.0> : !y\n"
    "  %y = linalg.matmul ins(%x, %w : !x, !w) outs(%z : !y) -> !y\n"
    "  %r = math.absf %y : !y\n"
    "  return %r : !y\n"
    "}";

static void require(bool condition, const char *what) {
  if (condition)
    return;
  fprintf(stderr, "expected %s\n", what);
  abort();
}

static void writeTo(MlirStringRef text, void *file) {
  fwrite(text.data, 1, text.length, file);
}

static void runPipeline(MlirOperation module) {
  MlirPassManager passes =
      mlirPassManagerCreate(mlirOperationGetContext(module));
  MlirStringRef text = mlirStringRefCreateFromCString(
      "builtin.module(diecast-pipeline{policy=fp8-inference})");
  require(
      mlirLogicalResultIsSuccess(mlirParsePassPipeline(
          mlirPassManagerGetAsOpPassManager(passes), text, writeTo, stderr)),
      "a known pipeline");
  require(mlirLogicalResultIsSuccess(mlirPassManagerRunOnOp(passes, module)),
          "the pipeline to succeed");
  mlirPassManagerDestroy(passes);
}

static MlirType getArgumentType(MlirModule module, intptr_t position) {
  // The first op declares the parameter.
  MlirOperation function = mlirOperationGetNextInBlock(
      mlirBlockGetFirstOperation(mlirModuleGetBody(module)));
  return mlirValueGetType(mlirBlockGetArgument(
      mlirRegionGetFirstBlock(mlirOperationGetRegion(function, 0)), position));
}

static void describe(MlirType type) {
  require(diecastTypeIsAStored(type) && diecastStoredTypeGetRank(type) == 2 &&
              mlirTypeIDEqual(mlirTypeGetTypeID(type),
                              diecastStoredTypeGetTypeID()),
          "a stored matrix");
  MlirAttribute format = diecastStoredTypeGetFormat(type);
  require(diecastAttributeIsAFormat(format) &&
              diecastFormatAttrIsScaled(format) &&
              mlirTypeIDEqual(mlirAttributeGetTypeID(format),
                              diecastFormatAttrGetTypeID()),
          "a scaled format");
  MlirStringRef name = diecastFormatAttrGetName(format);
  fprintf(stderr,
          "argument: %" PRId64 "x%" PRId64 ", %.*s of %" PRIdPTR
          " bits, a scale for each %" PRId64 "x%" PRId64 ", %" PRId64
          " bytes, %s\n",
          diecastStoredTypeGetDimSize(type, 0),
          diecastStoredTypeGetDimSize(type, 1), (int)name.length, name.data,
          diecastFormatAttrGetBitWidth(format),
          diecastStoredTypeGetScaleExtent(type, 0),
          diecastStoredTypeGetScaleExtent(type, 1),
          diecastStoredTypeGetByteSize(type),
          diecastStoredTypeIsShard(type) ? "a shard" : "whole");
}

static void build(MlirLocation location, MlirType expected) {
  MlirAttribute format = diecastFormatAttrGetChecked(
      location, mlirStringRefCreateFromCString("fp8_e4m3:channel"));
  const int64_t shape[] = {64, 32};
  const int64_t columns[] = {1};
  MlirType built =
      diecastStoredTypeGetChecked(location, 2, shape, format, 1, columns, true);
  require(mlirTypeEqual(built, expected), "the argument's type");
  fputs("built: ", stderr);
  mlirTypePrint(built, writeTo, stderr);
  fputs("\n", stderr);

  require(mlirAttributeIsNull(diecastFormatAttrGetChecked(
              location, mlirStringRefCreateFromCString("fp7"))),
          "no format");
  require(mlirTypeIsNull(diecastStoredTypeGetChecked(location, 1, shape, format,
                                                     1, columns, false)),
          "no type with channels beyond its rank");
  require(mlirTypeIsNull(diecastStoredTypeGetChecked(location, 0, NULL, format,
                                                     0, NULL, true)),
          "no shard of a scalar");
}

static void compile(MlirOperation module, const char *folder) {
  char *bytes = NULL;
  size_t size = 0;
  FILE *stream = open_memstream(&bytes, &size);
  require(stream != NULL, "memory");
  mlirOperationWriteBytecode(module, writeTo, stream);
  fclose(stream);
  DiecastError *error = diecastCompile(bytes, (int64_t)size, NULL, folder);
  fprintf(stderr, "%s\n",
          error ? diecastErrorGetMessage(error) : "compiled from bytecode");
  diecastErrorDestroy(error);
  free(bytes);
}

int main(int argc, char **argv) {
  require(argc == 2, "a folder for the artifact");
  MlirContext context = mlirContextCreateWithThreading(false);
  MlirDialectHandle handle = mlirGetDialectHandle__diecast__();
  mlirDialectHandleRegisterDialect(handle, context);
  fputs("namespace: ", stderr);
  writeTo(
      mlirDialectGetNamespace(mlirDialectHandleLoadDialect(handle, context)),
      stderr);
  fputs("\n", stderr);
  diecastRegisterPasses();
  diecastRegisterPasses();

  MlirModule module =
      mlirModuleCreateParse(context, mlirStringRefCreateFromCString(model));
  require(!mlirModuleIsNull(module), "the model to parse");
  runPipeline(mlirModuleGetOperation(module));
  require(!diecastTypeIsAStored(getArgumentType(module, 0)), "a plain input");
  describe(getArgumentType(module, 1));
  build(mlirLocationUnknownGet(context), getArgumentType(module, 1));
  compile(mlirModuleGetOperation(module), argv[1]);
  mlirModuleDestroy(module);
  mlirContextDestroy(context);
  return 0;
}
