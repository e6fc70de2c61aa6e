// Finds what a rule's selectors select in a model.

#include "Matcher.h"

#include "diecast/Support/Text.h"

using llvm::BitVector;

namespace diecast::policy {

static constexpr std::array nouns = {"parameter or buffer", "module", "class",
                                     "function"};

Matcher::Matcher(const Model &model, const ModuleTree &tree)
    : model(model), tree(tree), usesOfModule(tree.modules.size()) {
  std::array<llvm::StringMap<std::vector<size_t>>, selectors.size()> things;
  auto add = [&](Selector selector, llvm::ArrayRef<std::string> names,
                 size_t thing) {
    for (const std::string &name : names)
      things[selector][name].push_back(thing);
  };
  for (auto [id, use] : llvm::enumerate(model.uses)) {
    const Model::Tensor &tensor = model.tensors[use.tensor];
    add(ByName, tensor.names, id);
    add(ByFunction, use.site.functions, id);
    for (size_t module : tree.uses[id].selectors)
      usesOfModule[module].push_back(id);
    Kind kind = tensor.isBuffer ? Kind::Buffer : use.kind;
    usesOfKind.try_emplace(kind, model.uses.size()).first->second.set(id);
    indirectWeights.push_back(use.isIndirectWeight);
  }
  for (auto [id, site] : llvm::enumerate(model.sites))
    add(ByFunction, site.functions, model.uses.size() + id);
  for (auto [id, module] : llvm::enumerate(tree.modules)) {
    add(ByModule, module.path, id);
    add(ByClass, module.classes, id);
  }
  for (Selector selector : selectors)
    tables[selector] = NameTable(std::move(things[selector]));
}

/// The things that any of the selector's patterns names.
BitVector Matcher::match(const Rule &rule, Selector selector) {
  bool namesModules = selector == ByModule || selector == ByClass;
  BitVector things(namesModules ? tree.modules.size()
                                : model.uses.size() + model.sites.size());
  for (const Pattern &pattern : rule.patterns[selector])
    for (const NameTable::Entry *entry : tables[selector].match(pattern))
      for (size_t thing : entry->things)
        things.set(thing);
  return things;
}

BitVector Matcher::selectUses(const Rule &rule, bool withBuffers) {
  BitVector uses(model.uses.size(), rule.kinds.empty());
  for (Kind kind : rule.kinds)
    uses |= usesOfKind[kind];
  if (!withBuffers)
    uses.reset(usesOfKind[Kind::Buffer]);
  return narrow(rule, std::move(uses));
}

/// Those of `uses` that meet the selectors which take patterns.
BitVector Matcher::narrow(const Rule &rule, BitVector uses) {
  for (Selector selector : {ByName, ByFunction})
    if (rule.has(selector))
      uses &= match(rule, selector);
  for (Selector selector : {ByModule, ByClass}) {
    if (!rule.has(selector))
      continue;
    BitVector modules = match(rule, selector), inside(model.uses.size());
    for (size_t module : modules.set_bits())
      for (size_t use : usesOfModule[module])
        inside.set(use);
    uses &= inside;
  }
  return uses;
}

BitVector Matcher::selectSites(const Rule &rule) {
  BitVector modules(tree.modules.size(), true);
  for (Selector selector : {ByModule, ByClass})
    if (rule.has(selector))
      modules &= tree.addDescendants(match(rule, selector));
  BitVector called = match(rule, ByFunction), sites(model.sites.size());
  for (auto [id, site] : llvm::enumerate(model.sites))
    sites[id] = (!rule.has(ByFunction) || called[model.uses.size() + id]) &&
                modules[tree.find(site)];
  return sites;
}

/// The modules that one selector names, within what the other selects.
BitVector Matcher::selectModules(const Rule &rule) {
  BitVector modules = match(rule, ByModule);
  modules |= match(rule, ByClass);
  for (Selector selector : {ByModule, ByClass})
    if (rule.has(selector))
      modules &= tree.addDescendants(match(rule, selector));
  return modules;
}

std::string Matcher::adviseOn(const Pattern &pattern, Selector selector) {
  std::vector<std::string> names = tables[selector].getNames();
  if (names.empty())
    return concat("; the model's IR names no ", nouns[selector]);
  for (Selector other : selectors)
    if (const auto &found = tables[other].match(pattern); !found.empty())
      return concat("; it matches the ", nouns[other], " '", found[0]->name,
                    "', so select by '", selectorKeys[other], "'");
  std::string tail = "." + pattern.getText();
  for (const std::string &name : names)
    if (name.ends_with(tail))
      return concat("; a pattern matches whole names, such as '", name,
                    "', so write \"*", tail, "\"");
  return concat("; the nearest is '", pattern.findNearest(names),
                "'; correct it, or set 'optional: true'");
}

bool Matcher::checkPatterns(const Rule &rule, Faults &faults) {
  // Advice searches every name, and nobody reads that of a wrong model's policy
  // to its end.
  constexpr size_t maxAdvised = 50;
  size_t numFaults = faults.size();
  for (Selector selector : selectors)
    for (const Pattern &pattern : rule.patterns[selector])
      if (tables[selector].match(pattern).empty())
        faults.add(pattern.getPlace(),
                   concat("the pattern '", pattern.getText(), "' matches no ",
                          nouns[selector],
                          faults.size() < maxAdvised
                              ? adviseOn(pattern, selector)
                              : ""));
  return faults.size() == numFaults;
}

std::string Matcher::explainEmpty(const Rule &rule,
                                  const Selection &selection) {
  if (selection.uses.any() && rule.output)
    return "'output' rounds the result of a weight's contraction, and it "
           "selects no weight";
  if (!rule.setsEveryKind() && !rule.output)
    return concat("no ", rule.fp32Math ? "op" : "module",
                  " meets all of its selectors");
  if (selectUses(rule, /*withBuffers=*/true).any())
    return "it selects only buffers, which take 'name' or 'kind: buffer'";
  return "no use of a parameter meets all of its selectors";
}

Selection Matcher::select(const Rule &rule, Faults &faults) {
  Selection selection;
  selection.uses = selectUses(
      rule, rule.has(ByName) || llvm::is_contained(rule.kinds, Kind::Buffer));
  if (llvm::is_contained(rule.kinds, Kind::Weight) && indirectWeights.any())
    selection.missed = narrow(rule, indirectWeights).reset(selection.uses);
  if (rule.fp32Math)
    selection.sites = selectSites(rule);
  if (rule.unit)
    selection.modules = selectModules(rule);
  if (rule.optional == true || !checkPatterns(rule, faults))
    return selection;

  bool applies =
      (rule.setsEveryKind() && selection.uses.any()) ||
      (rule.output && selection.uses.anyCommon(usesOfKind[Kind::Weight])) ||
      selection.sites.any() || selection.modules.any();
  if (!applies)
    faults.add(rule.place,
               "the rule applies to nothing: " + explainEmpty(rule, selection) +
                   "; correct it, or set 'optional: true'");
  return selection;
}

} // namespace diecast::policy
