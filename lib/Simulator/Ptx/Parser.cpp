// Reads PTX's declarations and statements.

#include "Ptx/Message.h"
#include "Ptx/OperandParser.h"
#include "Ptx/Syntax.h"

#include <bit>

namespace diecast::simulator::ptx {

using Form = Operand::Form;

namespace {

class Parser : OperandParser {
public:
  using OperandParser::OperandParser;
  Module parseModule();

private:
  Variable parseVariableType();
  Variable parseDeclarator(Variable variable);
  std::vector<Variable> parseParameters();
  Scope parseScope(int depth = 0);
  void parseFunction(Module &module);
  Target parseTarget();
  bool skipAnnotation();
  bool isAtVariable() const;
};

} // namespace

bool Parser::isAtVariable() const {
  for (const char *space :
       {".reg", ".param", ".local", ".shared", ".global", ".const"})
    if (peek().starts_with(space))
      return true;
  return false;
}

Variable Parser::parseVariableType() {
  Variable variable{.line = getLine()};
  if (!isAtVariable())
    failExpecting("a declaration");
  bool isPointer = false;
  while (peek().starts_with('.')) {
    // Attributes may be written with no space between them.
    for (std::string_view words = take(); !words.empty();) {
      std::string_view word = words.substr(1, words.find('.', 1) - 1);
      words.remove_prefix(word.size() + 1);
      if (word == "align") {
        uint64_t alignment = parseCount();
        if (!std::has_single_bit(alignment))
          failLine(variable.line, "expected a power of two, found ", alignment);
        if (!isPointer)
          variable.alignment = alignment;
      } else if (std::optional<Type> type = parseType(word)) {
        variable.type = *type;
        variable.bytes = std::max(type->getBytes(), 1u);
      } else if (word == "ptr" || isPointer) {
        isPointer = true;
      } else if (word == "global" || word == "const") {
        variable.space = Space::Global;
      } else if (word == "shared") {
        variable.space = Space::Shared;
      } else if (word == "local") {
        variable.space = Space::Local;
      } else if (word == "param") {
        variable.space = Space::Parameter;
      } else if (word != "reg") {
        failLine(variable.line, "the attribute .", word, " is not simulated");
      }
    }
  }
  if (!variable.bytes)
    failExpecting("a type");
  variable.alignment = std::max(variable.alignment, variable.bytes);
  return variable;
}

static void flatten(const Operand &operand, std::vector<Operand> &values) {
  if (operand.form != Form::List)
    values.push_back(operand);
  else
    for (const Operand &element : operand.elements)
      flatten(element, values);
}

Variable Parser::parseDeclarator(Variable variable) {
  variable.name = takeName();
  if (takeIf("<")) {
    variable.range = parseCount();
    expect(">");
  }
  while (takeIf("[")) {
    variable.bytes *= peek() == "]" ? 0 : parseCount();
    if (variable.bytes >> 30)
      failLine(variable.line, "expected '", variable.name,
               "' to be under 1 GiB");
    expect("]");
  }
  if (takeIf("="))
    flatten(parseOperand(), variable.initialiser);
  if (!variable.bytes)
    variable.bytes = variable.initialiser.size() * variable.type.getBytes();
  return variable;
}

std::vector<Variable> Parser::parseParameters() {
  std::vector<Variable> parameters;
  if (!takeIf("(") || takeIf(")"))
    return parameters;
  do
    parameters.push_back(parseDeclarator(parseVariableType()));
  while (takeIf(","));
  expect(")");
  return parameters;
}

/// Skips what does not change a program's meaning.
bool Parser::skipAnnotation() {
  if (peek() == ".loc" || peek() == ".file" || peek() == ".version") {
    skipLine();
    return true;
  }
  std::string_view close = peek() == ".pragma" ? ";" : "}";
  if (!takeIf(".pragma") && !takeIf(".section"))
    return false;
  while (!peek().empty() && peek() != close)
    take();
  expect(close);
  return true;
}

Scope Parser::parseScope(int depth) {
  checkDepth(depth);
  Scope scope;
  expect("{");
  while (!takeIf("}")) {
    if (skipAnnotation() || takeIf(";"))
      continue;
    if (peek() == "{") {
      scope.statements.emplace_back(parseScope(depth + 1));
      continue;
    }
    if (isAtVariable()) {
      Variable common = parseVariableType();
      do
        scope.statements.emplace_back(parseDeclarator(common));
      while (takeIf(","));
      expect(";");
      continue;
    }
    Operation operation{.line = getLine()};
    std::string_view first = peek();
    if (takeIf("@"))
      operation.guard = parseOperand();
    operation.mnemonic = takeName();
    if (takeIf(":")) {
      // The targets of an indirect branch are a label's operands.
      if (takeIf(".branchtargets"))
        scope.statements.emplace_back(
            Label{operation.mnemonic, parseOperands(";")});
      else
        scope.statements.emplace_back(Label{operation.mnemonic});
      continue;
    }
    operation.operands = parseOperands(";");
    operation.text = {first.begin(), peek().begin()};
    operation.text = operation.text.substr(0, operation.text.find(';'));
    scope.statements.emplace_back(std::move(operation));
  }
  return scope;
}

void Parser::parseFunction(Module &module) {
  Function function{.isKernel = take() == ".entry"};
  function.results = parseParameters();
  function.name = takeName();
  function.parameters = parseParameters();
  while (peek().starts_with('.')) {
    if (skipAnnotation() || takeIf(".noreturn"))
      continue;
    std::string_view directive = peek();
    if (!takeIf(".reqntid") && !takeIf(".maxntid") && !takeIf(".maxnreg") &&
        !takeIf(".minnctapersm"))
      failLine(getLine(), "the directive ", directive, " is not simulated");
    std::array<uint32_t, 3> sizes{1, 1, 1};
    for (int axis = 0; axis < 3 && (!axis || takeIf(",")); ++axis)
      sizes[axis] = parseCount();
    if (directive == ".reqntid")
      function.requiredBlock = sizes;
    else if (directive == ".maxntid")
      function.maxThreads = uint64_t(sizes[0]) * sizes[1] * sizes[2];
  }
  if (takeIf(";"))
    return;
  function.body = parseScope();
  module.functions.push_back(std::move(function));
}

Target Parser::parseTarget() {
  std::string_view name = peek();
  Target target{.name = std::string(name), .isSpecific = name.ends_with('a')};
  if (name.starts_with("sm_"))
    std::from_chars(name.begin() + 3, name.end(), target.capability);
  if (!target.capability)
    failExpecting("a target such as sm_80");
  take();
  if (takeIf(","))
    expect("debug");
  return target;
}

Module Parser::parseModule() {
  Module module;
  while (skipAnnotation()) {
  }
  expect(".target");
  module.target = parseTarget();
  expect(".address_size");
  expect("64");
  while (!peek().empty()) {
    if (skipAnnotation() || takeIf(".visible") || takeIf(".weak") ||
        takeIf(".common"))
      continue;
    bool isExternal = takeIf(".extern");
    if (peek() == ".entry" || peek() == ".func") {
      parseFunction(module);
      continue;
    }
    module.variables.push_back(parseDeclarator(parseVariableType()));
    module.variables.back().isExternal = isExternal;
    expect(";");
  }
  return module;
}

Module parseModule(std::string_view text) { return Parser(text).parseModule(); }

} // namespace diecast::simulator::ptx
