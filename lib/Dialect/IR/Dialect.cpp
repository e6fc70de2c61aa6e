// Registers the dialect, and verifies the attributes that front ends write.

#include "diecast/Dialect/IR/Dialect.h"

#include "Models.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "diecast/Dialect/IR/Interfaces.h"
#include "diecast/Dialect/IR/Upgrade.h"
#include "diecast/Support/Spelling.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

using namespace mlir;
using namespace diecast;

#include "diecast/Dialect/IR/Dialect.cpp.inc"
#include "diecast/Dialect/IR/Enums.cpp.inc"

void DiecastDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "diecast/Dialect/IR/Ops.cpp.inc"
      >();
  registerAttributesAndTypes();
  registerBytecode();
  attachModels(*getContext());
}

namespace {

/// What the value of an annotation must be.
struct Shape {
  StringLiteral description;
  bool (*accepts)(Attribute);
};

struct Annotation {
  StringLiteral name;
  Shape shape;
};

} // namespace

static bool isString(Attribute value) {
  return isa_and_present<StringAttr>(value);
}

static bool isListOf(Attribute value, bool (*accepts)(Attribute)) {
  auto list = dyn_cast_if_present<ArrayAttr>(value);
  return list && llvm::all_of(list, accepts);
}

static bool isStrings(Attribute value) { return isListOf(value, isString); }

static bool isFloatType(Attribute value) {
  auto type = dyn_cast_if_present<TypeAttr>(value);
  return type && isa<FloatType>(type.getValue()) &&
         hasPlainFloats(type.getValue());
}

static bool isDictionaryOfStringLists(Attribute value) {
  auto table = dyn_cast<DictionaryAttr>(value);
  return table && llvm::all_of(table, [](NamedAttribute entry) {
           return isStrings(entry.getValue());
         });
}

static bool isUnit(Attribute value) {
  auto unit = dyn_cast<DictionaryAttr>(value);
  return unit && isString(unit.get("path")) &&
         unit.getAs<BoolAttr>("attention") &&
         isFloatType(unit.get("compute")) && isStrings(unit.get("notes"));
}

static bool isWarning(Attribute value) {
  auto warning = dyn_cast<DictionaryAttr>(value);
  return warning && isString(warning.get("code")) &&
         isString(warning.get("message"));
}

constexpr Shape string{"a string", isString};
/// `diecast-import` replaces the string by the symbol of a diecast.param.
constexpr Shape tensorName{"a string", [](Attribute a) {
                             return isa<StringAttr, FlatSymbolRefAttr>(a);
                           }};
constexpr Shape strings{"a list of strings", isStrings};
constexpr Shape integer{"an integer",
                        [](Attribute a) { return isa<IntegerAttr>(a); }};
constexpr Shape box{"an array of three i64", [](Attribute a) {
                      auto array = dyn_cast<DenseI64ArrayAttr>(a);
                      return array && array.size() == 3;
                    }};

constexpr Annotation opAnnotations[] = {
    {annotation::scope, string},
    {annotation::functions, strings},
    {annotation::modules,
     {"a dictionary of lists of strings", isDictionaryOfStringLists}},
    {annotation::otherTypes,
     {"a dictionary of lists of strings", isDictionaryOfStringLists}},
    {annotation::policy, string},
    {annotation::stage, string},
    {annotation::ranks, integer},
    {annotation::units,
     {"a list of units", [](Attribute a) { return isListOf(a, isUnit); }}},
    {annotation::warnings,
     {"a list of warnings",
      [](Attribute a) { return isListOf(a, isWarning); }}},
    {annotation::failures, strings},
    {annotation::threads, integer},
    {annotation::sharedBytes, integer},
    {annotation::inputBox, box},
    {annotation::shardBox, box}};

constexpr Annotation argumentAnnotations[] = {
    {annotation::param, tensorName},
    {annotation::buffer, tensorName},
    {annotation::aliases, strings},
    {annotation::input, string},
    {annotation::state, string},
    {annotation::data, string},
    {annotation::scales, string},
    {annotation::format, string},
    {annotation::shard, integer},
    {annotation::rank,
     {"no value", [](Attribute a) { return isa<UnitAttr>(a); }}},
    {annotation::value,
     {"a tensor", [](Attribute a) { return isa<ElementsAttr>(a); }}}};

constexpr Annotation resultAnnotations[] = {{annotation::output, string},
                                            {annotation::grad, string},
                                            {annotation::state, string}};

static LogicalResult verifyAnnotation(Operation *op, NamedAttribute attribute,
                                      ArrayRef<Annotation> known,
                                      const Twine &holder) {
  StringRef name = attribute.getName();
  std::vector<std::string> names;
  for (const Annotation &candidate : known) {
    if (candidate.name != name) {
      names.push_back(candidate.name.str());
      continue;
    }
    if (candidate.shape.accepts(attribute.getValue()))
      return success();
    return op->emitError() << "expected " << candidate.shape.description
                           << " for '" << name << "' on " << holder
                           << ", found " << attribute.getValue();
  }
  InFlightDiagnostic error = op->emitError();
  error << "unknown attribute '" << name << "' on " << holder;
  if (std::optional<std::string> nearest = findNearest(name, names))
    error << "; did you mean '" << *nearest << "'?";
  return error;
}

/// For a whole function, since a lookup for each argument would take time
/// quadratic in the number of parameters.
static LogicalResult verifyParameterSymbols(FunctionOpInterface entry) {
  DenseSet<StringAttr> declared;
  if (Block *module = entry->getBlock())
    for (ParamOp op : module->getOps<ParamOp>())
      declared.insert(op.getSymNameAttr());
  for (unsigned index : llvm::seq(entry.getNumArguments()))
    for (StringRef kind : {annotation::param, annotation::buffer})
      if (auto symbol = entry.getArgAttrOfType<FlatSymbolRefAttr>(index, kind);
          symbol && !declared.contains(symbol.getAttr()))
        return entry->emitError() << "expected a diecast.param " << symbol
                                  << " for argument " << index;
  return success();
}

LogicalResult
DiecastDialect::verifyOperationAttribute(Operation *op,
                                         NamedAttribute attribute) {
  if (auto entry = dyn_cast<FunctionOpInterface>(op);
      entry && attribute.getName() == annotation::stage &&
      failed(verifyParameterSymbols(entry)))
    return failure();
  if (isRetired(attribute.getName()))
    return verifyRetired(op, attribute.getName());
  return verifyAnnotation(op, attribute, opAnnotations, "this op");
}

LogicalResult DiecastDialect::verifyRegionArgAttribute(
    Operation *op, unsigned region, unsigned index, NamedAttribute attribute) {
  Region &body = op->getRegion(region);
  if (index < body.getNumArguments() &&
      failed(verifyStoredUses(body.getArgument(index))))
    return failure();
  return verifyAnnotation(op, attribute, argumentAnnotations,
                          "argument " + Twine(index));
}

LogicalResult
DiecastDialect::verifyRegionResultAttribute(Operation *op, unsigned /*region*/,
                                            unsigned index,
                                            NamedAttribute attribute) {
  return verifyAnnotation(op, attribute, resultAnnotations,
                          "result " + Twine(index));
}

LogicalResult DiecastDialect::verifyStoredUses(Value value) {
  if (!isa<StoredType>(value.getType()))
    return success();
  for (OpOperand &use : value.getUses()) {
    auto user = dyn_cast<StoredUserOpInterface>(use.getOwner());
    if (!user)
      return use.getOwner()->emitOpError()
             << "reads a stored parameter, " << value.getType()
             << ", directly; decode it with diecast.cast in a diecast.unit";
    if (!user.canRead(use))
      return user->emitOpError()
             << "cannot read " << value.getType()
             << "; store and gather the parameter in a format that it can";
  }
  return success();
}
