// Turns the modifiers and operands of one operation into an instruction.

#ifndef DIECAST_LIB_SIMULATOR_PTX_DECODER_H
#define DIECAST_LIB_SIMULATOR_PTX_DECODER_H

#include "Ptx/Message.h"
#include "Ptx/Symbols.h"

namespace diecast::simulator::ptx {

/// A modifier or operand that nobody takes makes `finish` refuse the operation,
/// so nothing unknown is ever ignored.
class Decoder {
public:
  Decoder(const Operation &operation, Symbols &symbols, const Target &target);

  std::string_view getName() const { return name; }

  bool take(std::string_view modifier);
  void expect(std::string_view modifier);
  /// The position among `choices` of the one that is there.
  std::optional<int> takeOneOf(std::initializer_list<std::string_view> choices);
  int expectOneOf(std::initializer_list<std::string_view> choices);
  /// The first that begins with `prefix`, without it; or empty.
  std::string_view takeWithPrefix(std::string_view prefix);
  Type takeType();
  /// The first type that is left.
  std::optional<Type> peekType() const;
  Space takeSpace();
  /// Takes the modifiers of the memory model, and tells whether they make an
  /// access strong.
  bool takeOrdering();

  void requireTarget(int capability) const;
  void requireSm90a() const;
  [[noreturn]] void refuse() const;
  [[noreturn]] void fail(std::string_view what) const;

  bool hasOperand() const { return position < operation.operands.size(); }
  const Operand &peek() const;
  const Operand &next();
  /// The elements of the next operand, which may be bare if there is one.
  std::span<const Operand> nextList(size_t count);

  Row getSource(const Operand &operand, Type type);
  Row getDestination(const Operand &operand, Type type);
  Address getAddress(const Operand &operand, Space space);
  bool isWideRegister(const Operand &operand) {
    return getRegisterBits(operand) == 64;
  }
  bool isPredicate(const Operand &operand) {
    return getRegisterBits(operand) == 1;
  }
  const Symbol *findSymbol(const Operand &operand);

  /// These take the next operand, and fill the instruction's rows in order.
  void addSource(Type type) { addRow(getSource(next(), type)); }
  void addDestination(Type type) { addRow(getDestination(next(), type)); }
  /// `a|p` or `a`, as two rows.
  void addDestinationPair(Type type);
  /// A destination and its sources.
  void addOperands(Type result, std::initializer_list<Type> sources);
  void addRow(Row row) { instruction.rows.at(rowCount++) = row; }
  void addConstant(uint64_t value) { addRow(symbols.getConstant(value, true)); }
  /// These append to the instruction's list.
  void addSources(size_t count, Type type);
  void addDestinations(size_t count, Type type);
  Address takeAddress(Space space);
  void addAddress(Space space) {
    instruction.addresses.at(addressCount++) = takeAddress(space);
  }
  uint32_t takeImmediate(uint32_t limit = UINT32_MAX);

  /// The lanes that run it together are the next operand, or all.
  void takeMembers() { instruction.members = getSource(next(), b32); }
  void involveWholeWarp() {
    instruction.members = symbols.getConstant(allLanes);
  }

  Instruction finish(Handler handler);

  Instruction instruction;
  Mode &mode = instruction.mode;

private:
  /// 0 for what is not a register.
  unsigned getRegisterBits(const Operand &operand);
  Row getRegister(const Operand &operand, Type type, std::vector<Row> &uses);

  const Operation &operation;
  Symbols &symbols;
  const Target &target;
  std::string_view name;
  std::vector<std::string_view> modifiers;
  size_t position = 0;
  size_t rowCount = 0;
  size_t addressCount = 0;
};

} // namespace diecast::simulator::ptx

#endif // DIECAST_LIB_SIMULATOR_PTX_DECODER_H
