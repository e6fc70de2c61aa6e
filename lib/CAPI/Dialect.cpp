// Diecast's dialect and passes in MLIR's C API.

#include "diecast-c/Dialect.h"

#include "diecast/Dialect/IR/Dialect.h"
#include "diecast/Pipelines/Pipelines.h"
#include "mlir/CAPI/IR.h"
#include "mlir/CAPI/Registration.h"
#include "mlir/CAPI/Support.h"

#include <mutex>

using namespace mlir;
using namespace diecast;

/// Upstream's macro would register our dialect alone, and the passes would then
/// miss the interfaces of upstream's ops.
MlirDialectHandle mlirGetDialectHandle__diecast__() {
  static const MlirDialectRegistrationHooks hooks{
      [](MlirDialectRegistry registry) { registerDialects(*unwrap(registry)); },
      [](MlirContext context) {
        DialectRegistry registry;
        registerDialects(registry);
        unwrap(context)->appendDialectRegistry(registry);
        return wrap(unwrap(context)->getOrLoadDialect<DiecastDialect>());
      },
      [] { return wrap(DiecastDialect::getDialectNamespace()); }};
  return {&hooks};
}

void diecastRegisterPasses() {
  static std::once_flag once;
  std::call_once(once, registerPasses);
}

static Format getFormat(MlirAttribute format) {
  return cast<FormatAttr>(unwrap(format)).getValue();
}

bool diecastAttributeIsAFormat(MlirAttribute attribute) {
  return isa_and_present<FormatAttr>(unwrap(attribute));
}

MlirTypeID diecastFormatAttrGetTypeID() {
  return wrap(FormatAttr::getTypeID());
}

MlirAttribute diecastFormatAttrGetChecked(MlirLocation location,
                                          MlirStringRef name) {
  Location loc = unwrap(location);
  std::optional<Format> format = Format::parse(unwrap(name));
  if (!format) {
    emitError(loc) << "expected a format, as docs/policy.md lists them, found '"
                   << unwrap(name) << "'";
    return {};
  }
  loc.getContext()->loadDialect<DiecastDialect>();
  return wrap(FormatAttr::get(loc.getContext(), *format));
}

MlirStringRef diecastFormatAttrGetName(MlirAttribute format) {
  return wrap(
      StringAttr::get(unwrap(format).getContext(), getFormat(format).getName())
          .getValue());
}

intptr_t diecastFormatAttrGetBitWidth(MlirAttribute format) {
  return getBitWidth(getFormat(format).element);
}

bool diecastFormatAttrIsScaled(MlirAttribute format) {
  return getFormat(format).isScaled();
}

static Encoding getEncoding(MlirType type) {
  return cast<StoredType>(unwrap(type)).getEncoding();
}

bool diecastTypeIsAStored(MlirType type) {
  return isa_and_present<StoredType>(unwrap(type));
}

MlirTypeID diecastStoredTypeGetTypeID() {
  return wrap(StoredType::getTypeID());
}

MlirType diecastStoredTypeGetChecked(MlirLocation location, intptr_t rank,
                                     const int64_t *shape, MlirAttribute format,
                                     intptr_t numChannelAxes,
                                     const int64_t *channelAxes, bool isShard) {
  Location loc = unwrap(location);
  auto refuse = [&](StringRef expected) {
    emitError(loc) << "expected " << expected << " for a stored type";
    return MlirType{};
  };
  if (!diecastAttributeIsAFormat(format))
    return refuse("a #diecast.format");
  if (rank < 0 || numChannelAxes < 0)
    return refuse("counts of axes that are not negative");
  std::vector<int64_t> sizes(shape, shape + rank);
  std::vector<int64_t> channels(channelAxes, channelAxes + numChannelAxes);
  if (llvm::any_of(sizes, [](int64_t size) { return size < 0; }))
    return refuse("a static shape");
  if (llvm::any_of(channels,
                   [&](int64_t axis) { return axis < 0 || axis >= rank; }))
    return refuse("channel axes below the rank");
  return wrap(StoredType::getChecked(
      [&] { return emitError(loc); }, loc.getContext(),
      Encoding::get(std::move(sizes), getFormat(format), channels), isShard));
}

intptr_t diecastStoredTypeGetRank(MlirType type) {
  return std::ssize(getEncoding(type).shape);
}

int64_t diecastStoredTypeGetDimSize(MlirType type, intptr_t axis) {
  return getEncoding(type).shape[axis];
}

MlirAttribute diecastStoredTypeGetFormat(MlirType type) {
  return wrap(
      FormatAttr::get(unwrap(type).getContext(), getEncoding(type).format));
}

int64_t diecastStoredTypeGetScaleExtent(MlirType type, intptr_t axis) {
  Encoding encoding = getEncoding(type);
  return encoding.group.empty() ? 0 : encoding.group[axis];
}

bool diecastStoredTypeIsShard(MlirType type) {
  return cast<StoredType>(unwrap(type)).getShard();
}

int64_t diecastStoredTypeGetByteSize(MlirType type) {
  return getEncoding(type).getByteSize();
}
