// Which parameters share a collective.

#include "diecast/Dialect/Analysis/Groups.h"

#include "diecast/Support/Layers.h"

using namespace mlir;
using namespace diecast;

static StringRef findBlock(StringRef parameter) {
  std::vector<std::string_view> numbers = findLayerNumbers(parameter);
  if (numbers.empty() || StringRef(numbers.front()).end() == parameter.end())
    return ".";
  return parameter.take_front(StringRef(numbers.front()).end() -
                              parameter.begin());
}

std::string diecast::getGroupName(const Parameter &parameter) {
  constexpr StringLiteral placeholder = "{block}";
  std::string name =
      ParamOp(parameter.op).getGroup().value_or(placeholder).str();
  if (size_t at = name.find(placeholder); at != std::string::npos)
    name.replace(at, placeholder.size(), findBlock(parameter.names.front()));
  return name;
}
