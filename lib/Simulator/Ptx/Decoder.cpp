// Turns the modifiers and operands of one operation into an instruction.

#include "Ptx/Decoder.h"

#include <algorithm>
#include <cctype>

namespace diecast::simulator::ptx {

using Form = Operand::Form;

/// On one line, and short enough for a message.
static std::string abridge(std::string_view text) {
  constexpr size_t limit = 120;
  std::string line;
  for (char c : text) {
    if (line.size() == limit)
      return line + "...";
    if (!std::isspace(uint8_t(c)))
      line += c;
    else if (!line.ends_with(' '))
      line += ' ';
  }
  return line;
}

Decoder::Decoder(const Operation &operation, Symbols &symbols,
                 const Target &target)
    : operation(operation), symbols(symbols), target(target) {
  std::string_view rest = operation.mnemonic;
  name = rest.substr(0, rest.find('.'));
  for (rest.remove_prefix(name.size()); !rest.empty();) {
    modifiers.push_back(rest.substr(1, rest.find('.', 1) - 1));
    rest.remove_prefix(modifiers.back().size() + 1);
  }
  instruction.line = operation.line;
  instruction.text = abridge(operation.text);
  if (operation.guard) {
    std::vector<Row> uses;
    instruction.guard = getRegister(*operation.guard, pred, uses);
    instruction.isGuardNegated = operation.guard->isNegated;
  }
}

bool Decoder::take(std::string_view modifier) {
  auto found = std::ranges::find(modifiers, modifier);
  if (found == modifiers.end())
    return false;
  modifiers.erase(found);
  return true;
}

void Decoder::expect(std::string_view modifier) { expectOneOf({modifier}); }

std::optional<int>
Decoder::takeOneOf(std::initializer_list<std::string_view> choices) {
  for (const std::string_view &choice : choices)
    if (take(choice))
      return &choice - choices.begin();
  return std::nullopt;
}

int Decoder::expectOneOf(std::initializer_list<std::string_view> choices) {
  if (std::optional<int> choice = takeOneOf(choices))
    return *choice;
  refuse();
}

std::string_view Decoder::takeWithPrefix(std::string_view prefix) {
  for (std::string_view modifier : modifiers)
    if (modifier.starts_with(prefix) && take(modifier))
      return modifier.substr(prefix.size());
  return {};
}

std::optional<Type> Decoder::peekType() const {
  for (std::string_view modifier : modifiers)
    if (std::optional<Type> type = parseType(modifier))
      return type;
  return std::nullopt;
}

Type Decoder::takeType() {
  for (std::string_view modifier : modifiers)
    if (std::optional<Type> type = parseType(modifier); type && take(modifier))
      return *type;
  refuse();
}

Space Decoder::takeSpace() {
  if (takeOneOf({"global", "const"}))
    return Space::Global;
  if (takeOneOf({"shared", "shared::cta"}))
    return Space::Shared;
  // With no clusters, a block is its own.
  if (take("shared::cluster")) {
    requireTarget(90);
    return Space::Shared;
  }
  if (takeOneOf({"param", "param::entry", "param::func"}))
    return Space::Parameter;
  return take("local") ? Space::Local : Space::Generic;
}

bool Decoder::takeOrdering() {
  takeOneOf({"cta", "gpu", "sys"});
  return !take("weak") &&
         takeOneOf({"volatile", "relaxed", "acquire", "release", "acq_rel"});
}

void Decoder::requireTarget(int capability) const {
  if (target.capability < capability)
    fail(concat("expected .target sm_", capability, " or later, found ",
                target.name));
}

void Decoder::requireSm90a() const {
  if (target.capability != 90 || !target.isSpecific)
    fail(concat("expected .target sm_90a, found ", target.name));
}

void Decoder::refuse() const {
  fail(concat("the instruction ", operation.mnemonic, " is not simulated"));
}

void Decoder::fail(std::string_view what) const {
  failLine(operation.line, what, ", in '", instruction.text, "'");
}

const Operand &Decoder::peek() const {
  if (!hasOperand())
    fail(concat("expected more than ", position, " operands"));
  return operation.operands[position];
}

const Operand &Decoder::next() {
  const Operand &operand = peek();
  ++position;
  return operand;
}

std::span<const Operand> Decoder::nextList(size_t count) {
  const Operand &operand = next();
  std::span<const Operand> list(&operand, 1);
  if (operand.form == Form::List)
    list = operand.elements;
  if (list.size() != count)
    fail(concat("expected a list of ", count, ", found ", list.size()));
  return list;
}

const Symbol *Decoder::findSymbol(const Operand &operand) {
  return operand.form == Form::Name ? symbols.find(operand.name) : nullptr;
}

unsigned Decoder::getRegisterBits(const Operand &operand) {
  const Symbol *symbol = findSymbol(operand);
  return symbol && symbol->isRegister() ? symbol->variable->type.bits : 0;
}

Row Decoder::getRegister(const Operand &operand, Type type,
                         std::vector<Row> &uses) {
  const Symbol *symbol = findSymbol(operand);
  if (!symbol && operand.form == Form::Name)
    fail(concat("'", operand.name, "' is not declared, or not simulated"));
  if (!symbol || !symbol->isRegister())
    fail("expected a register");
  unsigned bits = symbol->variable->type.bits;
  if (bits < type.bits || (bits == 1) != (type.bits == 1))
    fail(concat("expected a register of ", type.bits, " bits, found '",
                operand.name, "' of ", bits));
  uses.push_back(*symbol->value);
  return uses.back();
}

Row Decoder::getSource(const Operand &operand, Type type) {
  if (operand.form == Form::List && operand.elements.size() == 1)
    return getSource(operand.elements[0], type);
  if (operand.isNumber())
    return symbols.getConstant(operand.getBits(type), type.bits == 64);
  const Symbol *symbol = findSymbol(operand);
  if (symbol && symbol->variable && !symbol->isRegister())
    return symbols.getAddress(*symbol, operand.value);
  if (!symbol && type.bits <= 32)
    if (std::optional<Row> row = symbols.getSpecial(operand.name))
      return *row;
  if (operand.value || (operand.isNegated && !mode.negate))
    refuse();
  return getRegister(operand, type, instruction.reads);
}

Row Decoder::getDestination(const Operand &operand, Type type) {
  if (operand.form == Form::List && operand.elements.size() == 1)
    return getDestination(operand.elements[0], type);
  return operand.name == "_" ? sinkRow
                             : getRegister(operand, type, instruction.writes);
}

Address Decoder::getAddress(const Operand &operand, Space space) {
  if (operand.isNumber())
    return {space, true, symbols.getConstant(operand.value, true)};
  Address address{.space = space, .offset = int64_t(operand.value)};
  const Symbol *symbol = findSymbol(operand);
  if (symbol && symbol->variable && !symbol->isRegister()) {
    if (space != Space::Generic && space != symbol->variable->space)
      fail(concat("'", operand.name, "' is in another state space"));
    return {symbol->space, true, symbols.getAddress(*symbol, 0),
            address.offset};
  }
  address.isWide = isWideRegister(operand);
  address.base = getRegister(operand, space <= Space::Global ? b64 : b32,
                             instruction.reads);
  return address;
}

void Decoder::addDestinationPair(Type type) {
  const Operand &operand = next();
  bool isPair = operand.form == Form::Pair;
  addRow(getDestination(isPair ? operand.elements[0] : operand, type));
  addRow(isPair ? getDestination(operand.elements[1], pred) : sinkRow);
}

void Decoder::addOperands(Type result, std::initializer_list<Type> sources) {
  addDestination(result);
  for (Type type : sources)
    addSource(type);
}

void Decoder::addSources(size_t count, Type type) {
  for (const Operand &operand : nextList(count))
    instruction.list.push_back(getSource(operand, type));
}

void Decoder::addDestinations(size_t count, Type type) {
  for (const Operand &operand : nextList(count))
    instruction.list.push_back(getDestination(operand, type));
}

Address Decoder::takeAddress(Space space) {
  const Operand &operand = next();
  if (operand.form != Form::Address || operand.elements.size() != 1)
    fail("expected an address in brackets");
  return getAddress(operand.elements[0], space);
}

uint32_t Decoder::takeImmediate(uint32_t limit) {
  const Operand &operand = next();
  if (operand.form != Form::Integer || uint32_t(operand.value) > limit)
    fail(concat("expected a number up to ", limit, " as operand ", position));
  return operand.value;
}

Instruction Decoder::finish(Handler handler) {
  if (!handler || !modifiers.empty())
    refuse();
  if (hasOperand())
    fail(concat("expected ", position, " operands, found ",
                operation.operands.size()));
  instruction.run = handler;
  return std::move(instruction);
}

} // namespace diecast::simulator::ptx
