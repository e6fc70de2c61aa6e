// Checks that entry functions agree on the parameters that they share.

#include "Import/InputCheck.h"

#include "diecast/Dialect/IR/Annotations.h"
#include "diecast/Dialect/Transforms/Import/Constants.h"

using namespace mlir;
using namespace diecast;

namespace {

/// What one function says of a parameter or buffer.
struct Declaration {
  func::FuncOp function;
  Location location;
  /// Its name, then its aliases in alphabetical order.
  std::vector<std::string> names;
  Type type;
  StringRef kind;
  Attribute value;
};

} // namespace

static Declaration readDeclaration(func::FuncOp function, unsigned index) {
  std::vector<std::string> names = getParameterNames(function, index);
  llvm::sort(llvm::drop_begin(names));
  BlockArgument argument = function.getArgument(index);
  return {function,
          argument.getLoc(),
          std::move(names),
          argument.getType(),
          function.getArgAttr(index, annotation::param) ? "parameter"
                                                        : "buffer",
          function.getArgAttr(index, annotation::value)};
}

static LogicalResult checkAgreement(StringRef name, Declaration first,
                                    Declaration second) {
  auto refuse = [&](StringRef what, const auto &here, const auto &there) {
    InFlightDiagnostic error = emitError(second.location);
    error << "functions '" << first.function.getName() << "' and '"
          << second.function.getName() << "' share '" << name
          << "', so expected the same " << what << ", found " << here << " and "
          << there << "; make them agree, or rename one";
    error.attachNote(first.location) << "the first is here";
    return error;
  };
  auto list = [](const Declaration &declaration) {
    return "[" + llvm::join(declaration.names, ", ") + "]";
  };
  if (first.names != second.names)
    return refuse("name and aliases", list(first), list(second));
  if (first.type != second.type)
    return refuse("type", first.type, second.type);
  if (first.kind != second.kind)
    return refuse("kind", "a " + first.kind.str(), "a " + second.kind.str());
  if (!haveSameValues(first.value, second.value))
    return refuse(annotation::value, first.value ? "one" : "none",
                  !second.value ? "none"
                  : first.value ? "another"
                                : "one");
  return success();
}

LogicalResult diecast::checkSharedParameters(ArrayRef<func::FuncOp> entries) {
  auto module = entries.front()->getParentOfType<ModuleOp>();
  llvm::StringMap<Declaration> known;
  for (func::FuncOp earlier : getEntries(module)) {
    FailureOr<std::vector<Parameter>> parameters = getParameters(earlier);
    if (failed(parameters))
      return failure();
    for (Parameter &parameter : *parameters) {
      Declaration declaration =
          readDeclaration(earlier, parameter.argument.getArgNumber());
      // The argument may have its stored type by now.
      declaration.type = parameter.op.getType();
      for (const std::string &name : declaration.names)
        known.try_emplace(name, declaration);
    }
  }

  for (func::FuncOp entry : entries)
    for (unsigned index : llvm::seq(entry.getNumArguments())) {
      if (!getParameterName(entry, index))
        continue;
      Declaration declaration = readDeclaration(entry, index);
      for (const std::string &name : declaration.names)
        if (auto [first, isNew] = known.try_emplace(name, declaration);
            !isNew && failed(checkAgreement(name, first->second, declaration)))
          return failure();
    }
  return success();
}
