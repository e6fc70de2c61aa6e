// Flattens a kernel and the functions that it calls into one list.

#include "Ptx/Assembler.h"

#include "Ptx/Instructions.h"
#include "Ptx/RegisterWatch.h"

#include <algorithm>

namespace diecast::simulator::ptx {
namespace {

class Assembler {
public:
  Assembler(const Module &module, const Globals &globals)
      : module(module), symbols(code, globals) {}

  Code assemble(const Function &kernel);

private:
  void add(const Scope &scope);
  void add(const Variable &variable) { symbols.declare(variable); }
  void add(const Label &label) { place(*symbols.find(label.name)->value); }
  void add(const Operation &operation);
  void addCall(Decoder &d);
  void addJump(Instruction instruction, uint32_t label);

  uint32_t makeLabel() {
    labels.push_back(0);
    return labels.size() - 1;
  }
  void place(uint32_t label) { labels[label] = code.instructions.size(); }

  struct Call {
    const Function *callee;
    uint32_t end;
  };

  const Module &module;
  Code code;
  Symbols symbols;
  std::vector<uint32_t> labels;
  std::vector<Call> calls;
};

} // namespace

void Assembler::add(const Scope &scope) {
  symbols.enterScope();
  for (const auto &statement : scope.statements)
    if (const auto *label = std::get_if<Label>(&statement))
      symbols.bind(label->name, {.label = label, .value = makeLabel()});
  for (const auto &statement : scope.statements)
    std::visit([&](const auto &each) { add(each); }, statement);
  symbols.leaveScope();
}

void Assembler::addJump(Instruction instruction, uint32_t label) {
  instruction.role = Instruction::Role::Branch;
  instruction.list = {label};
  code.instructions.push_back(std::move(instruction));
}

/// The callee is inlined, with its parameters bound to the caller's variables.
void Assembler::addCall(Decoder &d) {
  d.take("uni");
  std::vector<Operand> arguments;
  if (d.peek().form == Operand::Form::List)
    arguments = d.next().elements;
  std::string_view name = d.next().name;
  if (d.hasOperand())
    std::ranges::copy(d.next().elements, std::back_inserter(arguments));

  auto callee = std::ranges::find(module.functions, name, &Function::name);
  if (callee == module.functions.end())
    d.fail(concat("expected the module to define the function '", name, "'"));
  if (std::ranges::count(calls, &*callee, &Call::callee))
    d.fail("recursion is not simulated");
  std::vector<Variable> formals = callee->results;
  std::ranges::copy(callee->parameters, std::back_inserter(formals));
  if (formals.size() != arguments.size())
    d.fail(concat("expected ", formals.size(), " results and arguments, found ",
                  arguments.size()));
  std::vector<Symbol> actuals;
  for (const Operand &argument : arguments) {
    const Symbol *symbol = d.findSymbol(argument);
    if (!symbol || symbol->space != Space::Local)
      d.fail("expected arguments in .param variables");
    actuals.push_back(*symbol);
  }

  calls.push_back({&*callee, makeLabel()});
  Instruction skip = d.finish(branch);
  skip.isGuardNegated = !skip.isGuardNegated;
  if (skip.guard)
    addJump(std::move(skip), calls.back().end);
  symbols.enterScope();
  for (size_t i = 0; i < formals.size(); ++i)
    symbols.bind(formals[i].name, actuals[i]);
  add(callee->body);
  symbols.leaveScope();
  place(calls.back().end);
  calls.pop_back();
}

void Assembler::add(const Operation &operation) {
  Decoder d(operation, symbols, module.target);
  if (d.getName() == "call")
    return addCall(d);
  if (d.getName() == "ret" && !calls.empty()) {
    d.take("uni");
    return addJump(d.finish(branch), calls.back().end);
  }
  // Floats come before integers, which have some of the same names.
  for (auto decode :
       {decodeMove, decodeFloat, decodeInteger, decodeBits, decodeComparison,
        decodeConversion, decodeLoadStore, decodeAtomic, decodeControl,
        decodeCollective, decodeAsyncCopy, decodeMatrix, decodeMemoryBarrier,
        decodeWarpGroup})
    if (Handler handler = decode(d))
      return code.instructions.push_back(d.finish(handler));
  d.refuse();
}

Code Assembler::assemble(const Function &kernel) {
  code.name = kernel.name;
  code.target = module.target;
  code.requiredBlock = kernel.requiredBlock;
  code.maxThreads = kernel.maxThreads;

  symbols.enterScope();
  for (const Variable &variable : module.variables)
    symbols.declare(variable);
  for (const Variable &parameter : kernel.parameters) {
    if (parameter.space != Space::Parameter)
      failLine(parameter.line, "expected '", parameter.name,
               "' to be a .param");
    uint32_t offset = reserve(code.parameterBytes, parameter);
    code.parameters.push_back({offset, parameter.bytes});
    symbols.bind(
        parameter.name,
        {.variable = &parameter, .space = Space::Parameter, .value = offset});
  }
  add(kernel.body);
  code.instructions.push_back({.run = exitLanes});
  symbols.finish();

  for (Instruction &instruction : code.instructions)
    if (instruction.role == Instruction::Role::Branch)
      for (uint32_t &target : instruction.list)
        target = labels[target];
  markWatchedInstructions(code);
  return std::move(code);
}

Code assemble(const Module &module, const Function &kernel,
              const Globals &globals) {
  return Assembler(module, globals).assemble(kernel);
}

} // namespace diecast::simulator::ptx
