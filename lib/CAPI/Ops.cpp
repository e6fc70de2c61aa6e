// The C API of single ops on an encoded weight.

#include "diecast-c/Ops.h"

#include "Boundary.h"
#include "diecast/Numerics/Losses.h"
#include "diecast/Runtime/WeightOp.h"
#include "diecast/Support/Arithmetic.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Files.h"
#include "diecast/Support/Text.h"

#include <cstdio>

using namespace diecast;
using enum OpShape::Kind;

struct DiecastGpu {
  std::shared_ptr<const WeightOp::Gpu> gpu;
};

struct DiecastOp {
  std::unique_ptr<WeightOp> op;
};

static std::vector<int64_t> getList(const int64_t *items, int64_t count,
                                    const char *what) {
  if (count < 0 || (count > 0 && !items))
    throw Error(concat("expected ", what, ", found none for ", count, " axes"));
  return {items, items + count};
}

static Encoding getEncoding(const DiecastEncoding &encoding) {
  std::vector<int64_t> shape =
      getList(encoding.shape, encoding.numAxes, "a shape");
  if (!countElements(shape))
    throw Error(concat("expected a shape that fits in memory, found ",
                       printShape(shape)));
  std::vector<int64_t> channels =
      getList(encoding.channelAxes, encoding.numChannelAxes, "channel axes");
  for (int64_t axis : channels)
    if (axis < 0 || axis >= encoding.numAxes)
      throw Error(concat("expected channel axes of the shape ",
                         printShape(shape), ", found ", axis));
  return Encoding::get(std::move(shape), capi::getFormat(encoding.format),
                       channels);
}

/// Weights may also be encoded from fp64 and fp8.
static DType getSourceType(int32_t dtype) {
  ElementType element = capi::getElementType(dtype);
  if (!element.isFloat())
    throw Error(concat("expected floats to encode, found ", element.getName()));
  return element.type;
}

static OpShape getShape(const DiecastOpOptions &options) {
  constexpr std::array kinds{Measure, Encode, Decode, Lookup, Linear, Experts};
  if (options.kind < 0 || options.kind >= std::ssize(kinds))
    throw Error(concat("expected a DiecastOpKind, found ", options.kind));
  OpShape shape{.kind = kinds[options.kind],
                .weight = getEncoding(options.weight),
                .channelAxes =
                    getList(options.weight.channelAxes,
                            options.weight.numChannelAxes, "channel axes"),
                .axis = options.axis};
  Format format = shape.weight.format;
  if (shape.kind == Measure && !format.isScaled())
    throw Error(concat(format.getName(), " has no scales to measure for"));
  if (shape.kind == Measure || shape.kind == Encode) {
    shape.input = getSourceType(options.inputType);
    return shape;
  }

  shape.result = capi::getFloatType(options.resultType, "result");
  int64_t axes = options.weight.numAxes;
  if (shape.kind == Experts ? axes != 3 : shape.kind != Decode && axes == 0)
    throw Error(concat("expected a weight with ",
                       shape.kind == Experts ? "three axes" : "rows",
                       ", found the shape ", printShape(shape.weight.shape)));
  if (!shape.isProduct())
    return shape;
  if (shape.axis != 0 && shape.axis != 1)
    throw Error(concat("expected to sum over axis 0 or 1 of a matrix, found ",
                       shape.axis));
  shape.input = capi::getFloatType(options.inputType, "input");
  shape.compute = capi::getFloatType(options.computeType, "product");
  shape.output = capi::getFloatType(options.outputType, "output");
  if (options.hasBias && shape.kind == Experts)
    throw Error("a product with experts takes no bias; add it afterwards");
  if (options.hasBias)
    shape.bias = capi::getFloatType(options.biasType, "bias");
  return shape;
}

DiecastError *diecastEncodingDescribe(const DiecastEncoding *encoding,
                                      int64_t *numPlanes, int32_t *dtypes,
                                      int64_t *shapes, int64_t *groups) {
  return capi::guard([&] {
    Encoding weight = getEncoding(capi::require(encoding, "an encoding"));
    size_t axes = weight.shape.size();
    capi::checkGiven(numPlanes, "a place for the number of planes");
    capi::checkGiven(dtypes, "a place for dtypes");
    if (axes > 0) {
      capi::checkGiven(shapes, "a place for shapes");
      capi::checkGiven(groups, "a place for groups");
    }
    if (weight.format.isScaled())
      weight.format.getOnlyScale();
    *numPlanes = int64_t(weight.format.getNumPlanes());
    for (size_t plane = 0; plane < weight.format.getNumPlanes(); ++plane) {
      TensorView view = viewPlane("", weight, plane);
      dtypes[plane] = capi::wrap(view).dtype;
      for (size_t axis = 0; axis < axes; ++axis) {
        shapes[plane * axes + axis] = view.shape[axis];
        groups[plane * axes + axis] =
            plane == codesPlane ? 1 : weight.group[axis];
      }
    }
  });
}

DiecastError *diecastGpuOpen(int32_t index, const char *simulated,
                             DiecastGpu **result) {
  return capi::guard([&] {
    capi::checkGiven(static_cast<const void *>(result), "a place for the GPU");
    *result =
        new DiecastGpu{WeightOp::openGpu(index, capi::toString(simulated))};
  });
}

void diecastGpuDestroy(DiecastGpu *gpu) { delete gpu; }

const char *diecastGpuGetTarget(const DiecastGpu *gpu) {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it has a null.
  return gpu ? WeightOp::getTargetName(*gpu->gpu).data() : "";
}

DiecastError *diecastOpIsSupported(const DiecastOpOptions *options,
                                   bool isOnGpu, bool *result) {
  return capi::guard([&] {
    capi::require(result, "a place for the answer") =
        getShape(capi::require(options, "options")).isSupported(isOnGpu);
  });
}

static OpShape getSupportedShape(const DiecastOpOptions *options,
                                 bool isOnGpu) {
  OpShape shape = getShape(capi::require(options, "options"));
  if (!shape.isSupported(isOnGpu))
    throw Error(concat("there is no kernel for this op on a weight of ",
                       printShape(shape.weight.shape), " in ",
                       shape.weight.format.getName(),
                       "; ask diecastOpIsSupported first"));
  return shape;
}

DiecastError *diecastOpWriteSource(const DiecastOpOptions *options,
                                   const char *file) {
  return capi::guard([&] {
    capi::checkGiven(file, "a file's name");
    OpShape shape = getSupportedShape(options, /*isOnGpu=*/true);
    if (!shape.isCompiled())
      throw Error(
          "measuring and encoding have no source, and need no artifact");
    writeFile(file, WeightOp::printSource(shape));
  });
}

DiecastError *diecastOpCreate(const DiecastOpOptions *options,
                              const DiecastGpu *gpu, const char *artifact,
                              DiecastOp **result) {
  return capi::guard([&] {
    OpShape shape = getSupportedShape(options, gpu);
    capi::checkGiven(static_cast<const void *>(result), "a place for the op");
    *result =
        new DiecastOp{gpu ? WeightOp::createOnGpu(std::move(shape), gpu->gpu,
                                                  capi::toString(artifact))
                          : WeightOp::createOnCpu(std::move(shape))};
  });
}

DiecastError *diecastOpGetWorkspaceBytes(const DiecastOp *op, int64_t rows,
                                         int64_t *result) {
  return capi::guard([&] {
    capi::require(result, "a place for the size") =
        capi::require(op, "an op").op->getWorkspaceBytes(rows);
  });
}

void diecastOpDestroy(DiecastOp *op) { delete op; }

static Losses run(const DiecastOp *op, const DiecastOpCall *given,
                  bool encodes) {
  const DiecastOpCall &call = capi::require(given, "a call");
  if (encodes != (capi::require(op, "an op").op->shape.kind == Encode))
    throw Error("expected diecastOpEncode for a DiecastOpEncode, and "
                "diecastOpRun for any other op");
  if (call.threads < 0)
    throw Error(concat("expected a number of threads, found ", call.threads));
  return op->op->run({call.rows, call.threads, call.stream, call.workspace,
                      call.input, call.indices, call.bias, call.result,
                      call.maxima, call.planes[codesPlane],
                      call.planes[scalePlane]});
}

DiecastError *diecastOpRun(const DiecastOp *op, const DiecastOpCall *call) {
  return capi::guard([&] { run(op, call, /*encodes=*/false); });
}

DiecastError *diecastOpEncode(const DiecastOp *op, const DiecastOpCall *call,
                              const char *name, bool saturates,
                              void (*warn)(const char *message, void *context),
                              void *context) {
  return capi::guard([&] {
    Losses losses = run(op, call, /*encodes=*/true);
    std::vector<std::string> warnings;
    reportLosses(name ? name : "weight", op->op->shape.weight, losses,
                 !saturates, warnings);
    for (const std::string &warning : warnings)
      if (warn)
        warn(warning.c_str(), context);
      else
        std::fprintf(stderr, "diecast: warning: %s\n", warning.c_str());
  });
}
