// Reads PTX's numbers and operands.

#include "Ptx/OperandParser.h"

#include "Ptx/Message.h"

#include <bit>
#include <cctype>

namespace diecast::simulator::ptx {

using Form = Operand::Form;

uint64_t Operand::getBits(Type type) const {
  if (type.kind == Kind::Predicate)
    return value != 0;
  if (form == Form::Integer ? type.kind < Kind::F32
                            : (form == Form::Double) == (type.bits == 64))
    return value;
  double real = form == Form::Integer  ? double(int64_t(value))
                : form == Form::Single ? std::bit_cast<float>(uint32_t(value))
                                       : std::bit_cast<double>(value);
  return type.bits == 64 ? std::bit_cast<uint64_t>(real)
                         : std::bit_cast<uint32_t>(float(real));
}

void OperandParser::checkDepth(int depth) const {
  if (depth > 64)
    failExpecting("at most 64 levels of nesting");
}

Operand OperandParser::parseNumber() {
  bool isNegative = takeIf("-");
  std::string_view word = peek();
  Operand number{.form = Form::Integer};
  int base = word.starts_with('0') ? 8 : 10;
  int prefix = base == 8 && word.size() > 2 ? std::tolower(word[1]) : 0;
  if (prefix == 'x' || prefix == 'f' || prefix == 'd' || prefix == 'b') {
    base = prefix == 'b' ? 2 : 16;
    if (prefix == 'f' || prefix == 'd')
      number.form = prefix == 'f' ? Form::Single : Form::Double;
    word.remove_prefix(2);
  }
  if (word.ends_with('U'))
    word.remove_suffix(1);
  auto result = std::from_chars(word.begin(), word.end(), number.value, base);
  if (word.find('.') != word.npos) {
    double real = 0;
    result = std::from_chars(word.begin(), word.end(), real);
    number = {.form = Form::Double, .value = std::bit_cast<uint64_t>(real)};
  }
  if (result.ec != std::errc() || result.ptr != word.end())
    failExpecting("a number");
  take();
  if (isNegative && number.form == Form::Integer)
    number.value = -number.value;
  else if (isNegative)
    number.value ^= uint64_t(1) << (number.form == Form::Single ? 31 : 63);
  return number;
}

uint64_t OperandParser::parseCount() {
  int line = getLine();
  Operand number = parseNumber();
  if (number.form != Form::Integer || number.value >> 30)
    failLine(line, "expected a count below 2^30");
  return number.value;
}

std::vector<Operand> OperandParser::parseOperands(std::string_view close,
                                                  int depth) {
  checkDepth(depth);
  std::vector<Operand> operands;
  if (takeIf(close))
    return operands;
  do
    operands.push_back(parseOperand(depth + 1));
  while (takeIf(","));
  expect(close);
  return operands;
}

Operand OperandParser::parseOperand(int depth) {
  if (takeIf("{"))
    return {.form = Form::List, .elements = parseOperands("}", depth)};
  if (takeIf("("))
    return {.form = Form::List, .elements = parseOperands(")", depth)};
  if (takeIf("["))
    return {.form = Form::Address, .elements = parseOperands("]", depth)};
  Operand operand;
  if (peek() == "-" || (!peek().empty() && std::isdigit(uint8_t(peek()[0])))) {
    operand = parseNumber();
  } else {
    operand.isNegated = takeIf("!");
    operand.name = takeName();
  }
  if (operand.name == "generic" && takeIf("(")) {
    operand.name = takeName();
    expect(")");
  }
  while (takeIf("+") || peek() == "-")
    operand.value += parseNumber().value;
  if (takeIf("|"))
    return {.form = Form::Pair, .elements = {operand, {.name = takeName()}}};
  return operand;
}

} // namespace diecast::simulator::ptx
