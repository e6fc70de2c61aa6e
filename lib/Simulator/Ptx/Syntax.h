// A PTX module as it is written. Its views point into the text.

#ifndef DIECAST_LIB_SIMULATOR_PTX_SYNTAX_H
#define DIECAST_LIB_SIMULATOR_PTX_SYNTAX_H

#include "Ptx/Types.h"

#include <array>
#include <string>
#include <variant>
#include <vector>

namespace diecast::simulator::ptx {

struct Operand {
  enum class Form : uint8_t {
    /// With `value` as an offset.
    Name,
    Integer,
    /// `value` holds the bits.
    Single,
    Double,
    /// In braces or parentheses.
    List,
    /// In brackets.
    Address,
    /// `a|b`.
    Pair,
  };

  Form form = Form::Name;
  std::string_view name;
  uint64_t value = 0;
  bool isNegated = false;
  std::vector<Operand> elements;

  bool isNumber() const {
    return form >= Form::Integer && form <= Form::Double;
  }
  /// A number's bits as a value of `type`.
  uint64_t getBits(Type type) const;
};

struct Variable {
  int line = 0;
  std::string_view name;
  /// Nothing for a register. Constant memory counts as global.
  std::optional<Space> space;
  Type type;
  uint64_t bytes = 0;
  uint64_t alignment = 1;
  /// The N of `name<N>`.
  std::optional<uint64_t> range;
  bool isExternal = false;
  std::vector<Operand> initialiser;
};

struct Operation {
  int line = 0;
  std::string_view text;
  std::optional<Operand> guard;
  /// With its modifiers.
  std::string_view mnemonic;
  std::vector<Operand> operands;
};

struct Label {
  std::string_view name;
  /// If it names a `.branchtargets` list.
  std::vector<Operand> targets = {};
};

struct Scope {
  std::vector<std::variant<Operation, Variable, Label, Scope>> statements;
};

struct Function {
  std::string_view name;
  bool isKernel = false;
  std::vector<Variable> results;
  std::vector<Variable> parameters;
  std::optional<std::array<uint32_t, 3>> requiredBlock;
  uint64_t maxThreads = 1024;
  Scope body;
};

struct Target {
  std::string name;
  int capability = 0;
  /// As sm_90a, which runs on no other generation.
  bool isSpecific = false;
};

struct Module {
  Target target;
  std::vector<Variable> variables;
  /// Those that have a body.
  std::vector<Function> functions;
};

/// Throws Fault.
Module parseModule(std::string_view text);

} // namespace diecast::simulator::ptx

#endif // DIECAST_LIB_SIMULATOR_PTX_SYNTAX_H
