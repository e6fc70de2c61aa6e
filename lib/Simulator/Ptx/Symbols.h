// What the names and numbers in a kernel stand for.

#ifndef DIECAST_LIB_SIMULATOR_PTX_SYMBOLS_H
#define DIECAST_LIB_SIMULATOR_PTX_SYMBOLS_H

#include "Ptx/Code.h"

#include <deque>
#include <map>
#include <unordered_map>

namespace diecast::simulator::ptx {

/// The addresses of a module's variables in global memory.
using Globals = std::unordered_map<const Variable *, uint64_t>;

struct Symbol {
  /// Null for a label.
  const Variable *variable = nullptr;
  const Label *label = nullptr;
  /// A function's parameters are in local memory.
  Space space = Space::Generic;
  /// A row, an address or a label's number. Given at first use.
  std::optional<uint64_t> value;

  bool isRegister() const { return variable && !variable->space; }
};

class Symbols {
public:
  Symbols(Code &code, const Globals &globals) : code(code), globals(globals) {}

  void enterScope() { scopes.emplace_back(); }
  void leaveScope() { scopes.pop_back(); }
  void bind(std::string_view name, const Symbol &symbol);
  void declare(const Variable &variable);
  /// Null if the name is not declared.
  const Symbol *find(std::string_view name);

  Row getConstant(uint64_t value, bool isWide = false);
  /// A constant that holds a variable's address in its space.
  Row getAddress(const Symbol &symbol, uint64_t offset);
  std::optional<Row> getSpecial(std::string_view name);

  /// Places dynamic shared memory, once all static variables are known.
  void finish();

private:
  uint64_t allocate(const Symbol &symbol);
  Row addConstant(uint64_t value, bool isWide);

  struct Names {
    std::unordered_map<std::string_view, Symbol> symbols;
    std::unordered_map<std::string_view, const Variable *> ranges;
  };

  Code &code;
  const Globals &globals;
  std::deque<Names> scopes;
  std::map<std::pair<uint64_t, bool>, Row> constants;
  std::unordered_map<std::string_view, Row> specials;
  /// Which of the code's constants are offsets into dynamic shared memory.
  std::vector<size_t> dynamicOffsets;
  uint64_t dynamicAlignment = 1;
};

/// Makes room at the end of `used` bytes, and returns where.
uint32_t reserve(uint32_t &used, const Variable &variable);

} // namespace diecast::simulator::ptx

#endif // DIECAST_LIB_SIMULATOR_PTX_SYMBOLS_H
