// What the names and numbers in a kernel stand for.

#include "Ptx/Symbols.h"

#include "Ptx/Message.h"

namespace diecast::simulator::ptx {

static uint64_t alignTo(uint64_t value, uint64_t alignment) {
  return (value + alignment - 1) / alignment * alignment;
}

uint32_t reserve(uint32_t &used, const Variable &variable) {
  constexpr uint64_t limit = 512 << 10;
  uint64_t offset = alignTo(used, variable.alignment);
  if (offset + variable.bytes > limit)
    failLine(variable.line, "expected at most ", limit,
             " bytes of variables, found ", offset + variable.bytes, " with '",
             variable.name, "'");
  used = offset + variable.bytes;
  return offset;
}

void Symbols::bind(std::string_view name, const Symbol &symbol) {
  scopes.back().symbols[name] = symbol;
}

void Symbols::declare(const Variable &variable) {
  Space space = variable.space.value_or(Space::Generic);
  if (variable.range)
    scopes.back().ranges[variable.name] = &variable;
  else
    bind(variable.name,
         {.variable = &variable,
          .space = space == Space::Parameter ? Space::Local : space});
}

uint64_t Symbols::allocate(const Symbol &symbol) {
  const Variable &variable = *symbol.variable;
  if (symbol.isRegister()) {
    Row row = code.rowCount;
    code.rowCount += variable.type.bits == 64 ? 2 : 1;
    return row;
  }
  if (symbol.space == Space::Local)
    return reserve(code.localBytes, variable);
  if (symbol.space == Space::Shared && variable.isExternal) {
    dynamicAlignment = std::max(dynamicAlignment, variable.alignment);
    return sharedBase;
  }
  if (symbol.space == Space::Shared)
    return sharedBase + reserve(code.staticSharedBytes, variable);
  auto found = globals.find(&variable);
  if (found == globals.end())
    failLine(variable.line, "expected '", variable.name,
             "' to be defined at the top of the module");
  return found->second;
}

const Symbol *Symbols::find(std::string_view name) {
  std::string_view stem =
      name.substr(0, name.find_last_not_of("0123456789") + 1);
  uint64_t number = UINT64_MAX;
  std::from_chars(name.begin() + stem.size(), name.end(), number);
  for (auto scope = scopes.rbegin(); scope != scopes.rend(); ++scope) {
    auto found = scope->symbols.find(name);
    if (found == scope->symbols.end()) {
      auto range = scope->ranges.find(stem);
      if (range == scope->ranges.end() || number >= *range->second->range)
        continue;
      found =
          scope->symbols.emplace(name, Symbol{.variable = range->second}).first;
    }
    Symbol &symbol = found->second;
    if (!symbol.value)
      symbol.value = allocate(symbol);
    return &symbol;
  }
  return nullptr;
}

Row Symbols::addConstant(uint64_t value, bool isWide) {
  Row row = code.rowCount;
  code.constants.emplace_back(code.rowCount++, value);
  if (isWide)
    code.constants.emplace_back(code.rowCount++, value >> 32);
  return row;
}

Row Symbols::getConstant(uint64_t value, bool isWide) {
  Row &row = constants[{value, isWide}];
  if (!row)
    row = addConstant(value, isWide);
  return row;
}

Row Symbols::getAddress(const Symbol &symbol, uint64_t offset) {
  if (symbol.space != Space::Shared || !symbol.variable->isExternal)
    return getConstant(*symbol.value + offset, true);
  dynamicOffsets.push_back(code.constants.size());
  return addConstant(*symbol.value + offset, true);
}

std::optional<Row> Symbols::getSpecial(std::string_view name) {
  using P = const Place &;
  static const std::unordered_map<std::string_view, uint32_t (*)(P, int)>
      getters = {
          {"%tid.", [](P p, int axis) { return p.getThreadIndex()[axis]; }},
          {"%ntid.", [](P p, int axis) { return p.launch.block[axis]; }},
          {"%ctaid.", [](P p, int axis) { return p.block[axis]; }},
          {"%nctaid.", [](P p, int axis) { return p.launch.grid[axis]; }},
          {"%laneid", [](P p, int) { return p.thread % warpSize; }},
          {"%warpid", [](P p, int) { return p.thread / warpSize; }},
          {"%lanemask_eq", [](P p, int) { return 1u << p.thread % warpSize; }},
          {"%lanemask_ge", [](P p, int) { return ~0u << p.thread % warpSize; }},
          {"%lanemask_gt", [](P p, int) { return ~1u << p.thread % warpSize; }},
          {"%lanemask_lt",
           [](P p, int) { return ~(~0u << p.thread % warpSize); }},
          {"%lanemask_le",
           [](P p, int) { return ~(~1u << p.thread % warpSize); }},
          {"%dynamic_smem_size",
           [](P p, int) { return p.launch.dynamicSharedBytes; }},
          {"WARP_SZ", [](P, int) { return uint32_t(warpSize); }}};
  bool hasAxis =
      name.ends_with(".x") || name.ends_with(".y") || name.ends_with(".z");
  auto getter = getters.find(name.substr(0, name.size() - hasAxis));
  if (getter == getters.end())
    return std::nullopt;
  Row &row = specials[name];
  if (!row) {
    row = code.rowCount++;
    code.specials.push_back(
        {getter->second, hasAxis ? name.back() - 'x' : 0, row});
  }
  return row;
}

void Symbols::finish() {
  code.staticSharedBytes = alignTo(code.staticSharedBytes, dynamicAlignment);
  for (size_t index : dynamicOffsets)
    code.constants[index].second += code.staticSharedBytes;
}

} // namespace diecast::simulator::ptx
