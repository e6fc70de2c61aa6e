// The stored type and the format attribute, and how dtypes map to MLIR's types.

#include "diecast/Dialect/IR/Dialect.h"

#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace diecast;

namespace diecast {

// NOLINTBEGIN(readability-identifier-naming): found by LLVM under this name.
static llvm::hash_code hash_value(const Format &format) {
  return llvm::hash_value(format.getName());
}

static llvm::hash_code hash_value(const Encoding &encoding) {
  return llvm::hash_combine(ArrayRef(encoding.shape), encoding.format,
                            ArrayRef(encoding.group));
}
// NOLINTEND(readability-identifier-naming)

} // namespace diecast

static ParseResult parseFormat(AsmParser &parser, Format &format) {
  SMLoc loc = parser.getCurrentLocation();
  StringRef element;
  StringRef scaling;
  if (parser.parseKeyword(&element) ||
      (succeeded(parser.parseOptionalColon()) && parser.parseKeyword(&scaling)))
    return failure();
  std::string text = (element + (scaling.empty() ? "" : ":") + scaling).str();
  std::optional<Format> parsed = Format::parse(text);
  if (!parsed)
    return parser.emitError(loc)
           << "expected a format such as bf16 or fp8_e4m3:channel, found '"
           << text << "'";
  format = *parsed;
  return success();
}

static void printFormat(AsmPrinter &printer, Format format) {
  printer << format.getName();
}

#define GET_ATTRDEF_CLASSES
#include "diecast/Dialect/IR/Attributes.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "diecast/Dialect/IR/Types.cpp.inc"

void DiecastDialect::registerAttributesAndTypes() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "diecast/Dialect/IR/Attributes.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "diecast/Dialect/IR/Types.cpp.inc"
      >();
}

/// Parses `2x3`, or `[]` for a scalar.
static ParseResult parseExtents(AsmParser &parser,
                                std::vector<int64_t> &extents) {
  SmallVector<int64_t> parsed;
  if (succeeded(parser.parseOptionalLSquare())
          ? parser.parseRSquare()
          : parser.parseDimensionList(parsed, /*allowDynamic=*/false,
                                      /*withTrailingX=*/false))
    return failure();
  extents.assign(parsed.begin(), parsed.end());
  return success();
}

static void printExtents(AsmPrinter &printer, ArrayRef<int64_t> extents) {
  if (extents.empty())
    printer << "[]";
  printer.printDimensionList(extents);
}

/// What a stored type means when it has no `per`.
static Encoding getRowwise(const std::vector<int64_t> &shape, Format format) {
  return shape.size() < 2 ? Encoding::get(shape, format, {})
                          : Encoding::get(shape, format, {0});
}

Type StoredType::parse(AsmParser &parser) {
  SMLoc loc = parser.getCurrentLocation();
  std::vector<int64_t> shape;
  Format format;
  if (parser.parseLess() || parseExtents(parser, shape) ||
      parser.parseComma() || parseFormat(parser, format))
    return {};
  Encoding encoding = getRowwise(shape, format);
  if (succeeded(parser.parseOptionalKeyword("per")) &&
      parseExtents(parser, encoding.group))
    return {};
  bool shard = succeeded(parser.parseOptionalComma());
  if ((shard && parser.parseKeyword("shard")) || parser.parseGreater())
    return {};
  return parser.getChecked<StoredType>(loc, parser.getContext(), encoding,
                                       shard);
}

void StoredType::print(AsmPrinter &printer) const {
  const Encoding &encoding = getImpl()->encoding;
  printer << '<';
  printExtents(printer, encoding.shape);
  printer << ", " << encoding.format.getName();
  if (encoding != getRowwise(encoding.shape, encoding.format)) {
    printer << " per ";
    printExtents(printer, encoding.group);
  }
  printer << (getShard() ? ", shard>" : ">");
}

/// Whether a scale can cover `extent` of an axis of `size` values.
static bool canCover(Format format, int64_t extent, int64_t size) {
  int64_t most = Encoding::get({size}, format, {}).group[0];
  auto [channels, depth] = format.getPlane(scalePlane).group;
  if (depth == Plane::Group::whole)
    return extent == most || extent == std::min(channels, most);
  return extent >= 1 && extent <= most;
}

// NOLINTBEGIN(performance-unnecessary-value-param): TableGen's signature.
LogicalResult StoredType::verify(function_ref<InFlightDiagnostic()> emitError,
                                 Encoding encoding, bool shard) {
  size_t axes = encoding.format.isScaled() ? encoding.shape.size() : 0;
  if (encoding.group.size() != axes)
    return emitError() << "expected " << axes << " scale extents for "
                       << encoding.format.getName() << ", found "
                       << encoding.group.size();
  for (auto [extent, size] : llvm::zip(encoding.group, encoding.shape)) {
    if (!canCover(encoding.format, extent, size))
      return emitError() << "a scale of " << encoding.format.getName()
                         << " cannot cover " << extent << " of " << size
                         << " values";
  }
  if (shard && encoding.shape.empty())
    return emitError() << "a scalar has no rows to shard";
  return success();
}
// NOLINTEND(performance-unnecessary-value-param)

ArrayRef<int64_t> StoredType::getShape() const {
  return getImpl()->encoding.shape;
}

std::optional<DType> diecast::getDType(Type type) {
  Type element = getElementTypeOrSelf(type);
  if (element.isF32())
    return DType::F32;
  if (element.isBF16())
    return DType::BF16;
  if (element.isF16())
    return DType::F16;
  if (element.isF64())
    return DType::F64;
  if (element.isSignlessInteger(64) || element.isIndex())
    return DType::I64;
  if (element.isSignlessInteger(32))
    return DType::I32;
  if (element.isSignlessInteger(16))
    return DType::I16;
  if (element.isSignlessInteger(8))
    return DType::I8;
  if (element.isSignlessInteger(1))
    return DType::Bool;
  return std::nullopt;
}

FloatType diecast::getFloatType(MLIRContext *context, DType type) {
  if (type == DType::F32)
    return Float32Type::get(context);
  if (type == DType::BF16)
    return BFloat16Type::get(context);
  if (type == DType::F16)
    return Float16Type::get(context);
  refuseDType(type, "compute in");
}

bool diecast::hasPlainFloats(Type type) {
  return isa<Float32Type, BFloat16Type, Float16Type>(
      getElementTypeOrSelf(type));
}
