// Divides the uses of a model's tensors into casting units.

#include "Units.h"

#include "diecast/Support/Text.h"

#include "llvm/ADT/IntEqClasses.h"
#include "llvm/ADT/StringSet.h"

namespace diecast::policy {

static bool isAttentionClass(llvm::StringRef name) {
  name = name.rtrim("0123456789");
  return name.ends_with("Attention") || name.ends_with("Attn") ||
         name.ends_with("MHA");
}

namespace {

/// What tells the units apart before they are numbered.
struct Key {
  enum Origin : uint8_t { Owner, SharedModule, Structure };

  auto operator<=>(const Key &) const = default;

  Origin origin = Owner;
  size_t module = ModuleTree::root;
  /// Tells apart the attentions that were found by structure in one module.
  size_t group = 0;
  /// The layer of stacked weights that all its projections read.
  std::optional<int64_t> layer = std::nullopt;
};

class UnitBuilder {
public:
  UnitBuilder(const Model &model, const ModuleTree &tree,
              llvm::ArrayRef<UnitChoice> choices)
      : model(model), tree(tree), choices(choices) {}

  Units build();

private:
  bool isAttention(size_t module) const {
    return llvm::any_of(tree.modules[module].classes, isAttentionClass);
  }

  void findSharedModules();
  Key findKey(const ModuleTree::Use &use) const;
  void groupByStructure();
  void numberUnits();
  std::optional<size_t> findUnit(const Model::Attention &attention) const;

  const Model &model;
  const ModuleTree &tree;
  llvm::ArrayRef<UnitChoice> choices;
  /// For each module, the attention or `unit: true` module that it is part of.
  std::vector<std::optional<size_t>> sharedModules;
  std::vector<Key> keys;
  std::map<Key, size_t> ids;
  Units result;
};

} // namespace

void UnitBuilder::findSharedModules() {
  sharedModules.resize(tree.modules.size());
  for (auto [id, module] : llvm::enumerate(tree.modules)) {
    std::optional<size_t> outer = sharedModules[module.parent];
    // The outermost wins, because `blocks.*` also matches all that is in a
    // block. Only a later rule takes a module out of a unit.
    bool starts = choices[id].isUnit.value_or(isAttention(id)) &&
                  (!outer || choices[id].order > choices[*outer].order);
    sharedModules[id] = starts ? id : outer;
  }
}

Key UnitBuilder::findKey(const ModuleTree::Use &use) const {
  std::optional<size_t> shared = sharedModules[use.owner];
  if (sharedModules[use.scope] && !tree.contains(use.scope, use.owner))
    shared = sharedModules[use.scope];
  return shared ? Key{Key::SharedModule, *shared} : Key{Key::Owner, use.owner};
}

void UnitBuilder::groupByStructure() {
  // Attentions with a projection in common, such as heads that are computed one
  // by one, must agree on its dtype.
  llvm::IntEqClasses groups(model.uses.size());
  for (const Model::Attention &attention : model.attentions)
    for (size_t use : attention.projections)
      groups.join(use, attention.projections.front());

  // So must the attention that several entry functions run, such as prefill and
  // decode. Each layer of a stack counts as a tensor of its own.
  std::map<std::pair<size_t, std::optional<int64_t>>, std::vector<size_t>>
      usesOfTensor;
  for (const Model::Attention &attention : model.attentions)
    for (size_t use : attention.projections)
      usesOfTensor[{model.uses[use].tensor, model.uses[use].layer}].push_back(
          use);
  for (const auto &[tensor, uses] : usesOfTensor)
    if (model.uses[uses.front()].entry != model.uses[uses.back()].entry)
      for (size_t use : uses)
        groups.join(use, uses.front());

  std::map<size_t, std::vector<size_t>> members;
  for (const Model::Attention &attention : model.attentions)
    for (size_t use : attention.projections)
      if (keys[use].origin == Key::Owner)
        members[groups.findLeader(use)].push_back(use);

  for (const auto &[group, uses] : members) {
    size_t common = tree.uses[uses.front()].owner;
    std::optional<int64_t> layer = model.uses[uses.front()].layer;
    for (size_t use : uses) {
      common = tree.findCommonAncestor(common, tree.uses[use].owner);
      if (model.uses[use].layer != layer)
        layer = std::nullopt;
    }
    if (choices[common].isUnit != false)
      for (size_t use : uses)
        keys[use] = {Key::Structure, common, group, layer};
  }
  for (auto [use, key] : llvm::zip_equal(model.uses, keys))
    if (use.weight && keys[*use.weight].origin == Key::Structure)
      key = keys[*use.weight];
}

void UnitBuilder::numberUnits() {
  llvm::StringSet<> taken = {"."};
  for (const Key &key : keys)
    if (key.origin != Key::Structure)
      taken.insert(tree.modules[key.module].path);

  size_t numUnnamed = 0;
  for (auto [use, key] : llvm::enumerate(keys)) {
    auto [found, isNew] = ids.try_emplace(key, result.units.size());
    if (isNew) {
      std::string path = tree.modules[key.module].path;
      if (key.layer && key.module != ModuleTree::root)
        path += concat("[", *key.layer, "]");
      bool byStructure = key.origin == Key::Structure;
      while (byStructure && !taken.insert(path).second)
        path = concat("attention", numUnnamed++);
      bool shared = key.origin != Key::Owner;
      result.units.push_back(
          {.path = path,
           .attention = byStructure || (shared && isAttention(key.module)),
           .shared = shared});
    }
    Units::Unit &unit = result.units[found->second];
    unit.uses.push_back(use);
    const Model::Tensor &tensor = model.tensors[model.uses[use].tensor];
    if (model.uses[use].kind == Kind::Weight && !tensor.isBuffer &&
        isPlainFloat(tensor.type))
      unit.projections.push_back(use);
    result.unitOfUse.push_back(found->second);
  }
}

std::optional<size_t>
UnitBuilder::findUnit(const Model::Attention &attention) const {
  if (std::optional<size_t> module = sharedModules[tree.find(attention.site)];
      module && !attention.site.scope.empty())
    if (auto found = ids.find({Key::SharedModule, *module}); found != ids.end())
      return found->second;
  for (size_t use : attention.projections)
    if (result.units[result.unitOfUse[use]].shared)
      return result.unitOfUse[use];
  return std::nullopt;
}

Units UnitBuilder::build() {
  findSharedModules();
  for (const ModuleTree::Use &use : tree.uses)
    keys.push_back(findKey(use));
  if (model.classes.empty())
    groupByStructure();
  numberUnits();
  for (const Model::Attention &attention : model.attentions) {
    std::optional<size_t> unit = findUnit(attention);
    if (unit)
      result.units[*unit].attention = true;
    result.unitOfAttention.push_back(unit);
  }
  return std::move(result);
}

Units formUnits(const Model &model, const ModuleTree &tree,
                llvm::ArrayRef<UnitChoice> choices) {
  return UnitBuilder(model, tree, choices).build();
}

} // namespace diecast::policy
