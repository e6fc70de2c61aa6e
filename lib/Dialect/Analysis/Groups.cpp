// Which parameters share a collective.

#include "diecast/Dialect/Analysis/Groups.h"

using namespace mlir;
using namespace diecast;

static StringRef findBlock(StringRef parameter) {
  StringRef rest = parameter;
  while (rest.contains('.')) {
    StringRef part;
    std::tie(part, rest) = rest.split('.');
    if (!part.empty() && llvm::all_of(part, llvm::isDigit))
      return parameter.drop_back(rest.size() + 1);
  }
  return ".";
}

std::string diecast::getGroupName(const Parameter &parameter) {
  constexpr StringLiteral placeholder = "{block}";
  std::string name =
      ParamOp(parameter.op).getGroup().value_or(placeholder).str();
  if (size_t at = name.find(placeholder); at != std::string::npos)
    name.replace(at, placeholder.size(), findBlock(parameter.names.front()));
  return name;
}
