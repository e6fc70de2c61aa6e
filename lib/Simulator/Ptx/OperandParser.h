// Reads PTX's numbers and operands.

#ifndef DIECAST_LIB_SIMULATOR_PTX_OPERANDPARSER_H
#define DIECAST_LIB_SIMULATOR_PTX_OPERANDPARSER_H

#include "Ptx/Lexer.h"
#include "Ptx/Syntax.h"

namespace diecast::simulator::ptx {

class OperandParser : public Lexer {
public:
  using Lexer::Lexer;

  uint64_t parseCount();
  Operand parseOperand(int depth = 0);
  std::vector<Operand> parseOperands(std::string_view close, int depth = 0);
  void checkDepth(int depth) const;

private:
  Operand parseNumber();
};

} // namespace diecast::simulator::ptx

#endif // DIECAST_LIB_SIMULATOR_PTX_OPERANDPARSER_H
