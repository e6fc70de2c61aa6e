// Applies a policy's rules in order, and fills in the defaults.

#include "diecast/Policy/Resolve.h"

#include "Hazards.h"
#include "Misses.h"
#include "Overrides.h"
#include "diecast/Support/Text.h"

using llvm::BitVector;

namespace diecast::policy {

namespace {

/// The last rules that spread over a unit from only some of it.
struct Spreads {
  const Rule *skip = nullptr;
  const Rule *compute = nullptr;
};

class Resolver : Fields {
public:
  Resolver(const Policy &policy, const Model &model)
      : policy(policy), model(model), tree(model) {
    tensors.resize(model.tensors.size());
    uses.resize(model.uses.size());
  }

  llvm::Expected<Decisions> run();

private:
  void startHistories();
  void findTrainable(llvm::ArrayRef<Selection> selections);
  void checkTrainable(const TensorFields &fields);
  void apply(const Rule &rule, BitVector selected);
  void spread(const Rule &rule, size_t unit, const BitVector &selected);
  void skip(const Rule &rule, size_t use);
  void store(const Rule &rule, size_t use, std::optional<Format> format);
  Format getDefaultGather(const TensorFields &fields, Format storage) const;
  void decideUses();
  void decideTensors();
  void decideUnits();
  void decideAttentions();

  const Policy &policy;
  const Model &model;
  ModuleTree tree;
  Units units;
  std::vector<Spreads> spreads;
  /// The uses of the tensors that rules can change.
  BitVector floatUses;
  /// Those of the tensors that have a gradient, and that no rule freezes.
  BitVector trainableUses;
  Faults faults;
  Decisions decisions;
};

} // namespace

static Decisions::Choices listChoices(
    std::initializer_list<std::pair<const char *, const Rule *>> rules) {
  Decisions::Choices choices;
  for (auto [key, rule] : rules)
    if (rule)
      choices[key] = rule->place;
  return choices;
}

void Resolver::startHistories() {
  for (auto [tensor, fields] : llvm::zip_equal(model.tensors, tensors)) {
    bool keepsFormat = isPlainFloat(tensor.type) && tensor.checkpoint &&
                       tensor.checkpoint->isQuantised();
    fields.history.tensor = &tensor;
    fields.history.initial =
        keepsFormat ? *tensor.checkpoint : Format{tensor.type};
  }
  for (auto [id, use] : llvm::enumerate(model.uses)) {
    tensors[use.tensor].history.uses.push_back(id);
    floatUses.push_back(isPlainFloat(model.tensors[use.tensor].type));
  }
}

void Resolver::findTrainable(llvm::ArrayRef<Selection> selections) {
  BitVector frozen(model.tensors.size());
  for (auto [rule, selection] : llvm::zip_equal(policy.rules, selections))
    if (rule->frozen)
      for (size_t use : selection.uses.set_bits())
        frozen[model.uses[use].tensor] = *rule->frozen;
  for (const Model::Use &use : model.uses)
    trainableUses.push_back(model.tensors[use.tensor].hasGradient &&
                            !frozen[use.tensor]);
}

/// An optimiser's small steps would vanish in a quantised format.
void Resolver::checkTrainable(const TensorFields &fields) {
  Format storage = fields.getStorage();
  if (!storage.isQuantised() || !trainableUses[fields.history.uses.front()])
    return;
  const Rule *rule = fields.storage.rule;
  if (rule && rule->storage)
    return faults.add(
        rule->place,
        concat("a parameter that is stored in ", storage.getName(),
               " cannot train, and all that this rule selects have gradients; "
               "add 'frozen: true', or to train them set 'gather' in place of "
               "'storage'"));
  decisions.warnings.push_back(
      {"frozen-storage",
       concat("'", fields.history.tensor->names.front(),
              "' does not train, since it comes in ", storage.getName(),
              "; give it 'frozen: true', or a wider 'storage'")});
}

void Resolver::store(const Rule &rule, size_t use,
                     std::optional<Format> format) {
  TensorFields &tensor = tensors[model.uses[use].tensor];
  StorageHistory &history = tensor.history;
  if (history.tensor->isTyped)
    return;
  tensor.storage = {format, &rule};
  if (history.uses.size() == 1 && history.tensor->names.size() == 1)
    return;
  if (history.choices.empty() || history.choices.back().rule != &rule)
    history.choices.push_back({.rule = &rule});
  history.choices.back().format = format.value_or(history.initial);
  history.choices.back().uses.push_back(use);
}

void Resolver::skip(const Rule &rule, size_t use) {
  store(rule, use, std::nullopt);
  tensors[model.uses[use].tensor].gather.skip(rule);
  uses[use].compute.skip(rule);
  uses[use].output.skip(rule);
}

void Resolver::spread(const Rule &rule, size_t id, const BitVector &selected) {
  const Units::Unit &unit = units.units[id];
  auto isSelected = [&](size_t use) { return selected[use]; };
  if (rule.skip == true) {
    std::vector<size_t> skipped = unit.projections;
    for (size_t use : unit.uses)
      if (std::optional<size_t> weight = model.uses[use].weight;
          weight && floatUses[use] && units.unitOfUse[*weight] == id)
        skipped.push_back(use);
    for (size_t use : skipped)
      skip(rule, use);
    spreads[id] = {.skip = llvm::all_of(skipped, isSelected) ? nullptr : &rule};
  }
  if (rule.compute) {
    for (size_t use : unit.projections)
      uses[use].compute.set(rule, rule.compute);
    spreads[id].compute =
        llvm::all_of(unit.projections, isSelected) ? nullptr : &rule;
  }
}

void Resolver::apply(const Rule &rule, BitVector selected) {
  bool selectsAny = selected.any();
  selected &= floatUses;
  if (selectsAny && selected.none() && rule.setsEveryKind() &&
      rule.optional != true)
    decisions.warnings.push_back(
        {"no-float-tensor",
         concat("the rule at ", print(rule.place), " changes nothing: it ",
                "selects no fp32, bf16 or fp16 tensor")});

  // Skips come first, so that a rule can skip and then set.
  BitVector reached(units.units.size());
  for (size_t use : selected.set_bits()) {
    if (rule.skip == true)
      skip(rule, use);
    size_t unit = units.unitOfUse[use];
    if (units.units[unit].shared &&
        llvm::binary_search(units.units[unit].projections, use))
      reached.set(unit);
  }
  for (size_t unit : reached.set_bits())
    spread(rule, unit, selected);

  // A rule for a frozen base passes over the adapters that train on it.
  bool sparesTrainable = rule.storage && rule.storage->isQuantised() &&
                         BitVector(selected).reset(trainableUses).any();
  for (size_t use : selected.set_bits()) {
    TensorFields &tensor = tensors[model.uses[use].tensor];
    if (rule.storage && !(sparesTrainable && trainableUses[use]))
      store(rule, use, rule.storage);
    tensor.gather.set(rule, rule.gather);
    tensor.reduce.set(rule, rule.reduce);
    tensor.wire.set(rule, rule.wire);
    tensor.frozen.set(rule, rule.frozen);
    tensor.group.set(rule, rule.group);
    tensor.reshard.set(rule, rule.reshard);
    tensor.failOnOverflow.set(rule, rule.failOnOverflow);
    uses[use].compute.set(rule, rule.compute);
    if (model.uses[use].kind == Kind::Weight)
      uses[use].output.set(rule, rule.output);
  }
}

void Resolver::decideUses() {
  for (auto [id, use, fields] : llvm::enumerate(model.uses, uses))
    decisions.uses.push_back({tree.modules[tree.uses[id].scope].path,
                              units.unitOfUse[id],
                              fields.compute.value.value_or(use.compute),
                              fields.output.value.value_or(
                                  fields.compute.value.value_or(use.output)),
                              listChoices({{"compute", fields.compute.rule},
                                           {"output", fields.output.rule}})});
}

Format Resolver::getDefaultGather(const TensorFields &fields,
                                  Format storage) const {
  // Of bf16 and fp16 neither holds the other, so only uses that all agree can
  // be served by something narrower.
  DType compute = decisions.uses[fields.history.uses.front()].compute;
  bool narrows =
      isPlainFloat(storage.element) && isPlainFloat(compute) &&
      getByteWidth(compute) < getByteWidth(storage.element) &&
      llvm::all_of(
          fields.history.uses,
          [&](size_t use) { return decisions.uses[use].compute == compute; });
  return narrows ? Format{compute} : storage;
}

void Resolver::decideTensors() {
  for (const TensorFields &fields : tensors) {
    Format storage = fields.getStorage();
    bool isFrozen = fields.frozen.value == true;
    decisions.tensors.push_back(
        {storage,
         fields.gather.value.value_or(getDefaultGather(fields, storage)),
         fields.reduce.value.value_or(DType::F32),
         fields.wire.value.value_or(getDefaultWire(fields)),
         isFrozen || storage.isQuantised(),
         fields.failOnOverflow.value != false,
         listChoices({{"storage", fields.storage.rule},
                      {"gather", fields.gather.rule},
                      {"reduce", fields.reduce.rule},
                      {"wire", fields.wire.rule},
                      {"frozen", isFrozen ? fields.frozen.rule : nullptr}}),
         fields.group.value.value_or(""), fields.reshard.value != false});
    checkNameRules(fields.history, faults);
    checkTrainable(fields);
    if (auto warning = checkOtherModules(fields.history, tree))
      decisions.warnings.push_back(std::move(*warning));
  }
}

void Resolver::decideUnits() {
  for (auto [unit, spread] : llvm::zip_equal(units.units, spreads)) {
    size_t first =
        (unit.projections.empty() ? unit.uses : unit.projections).front();
    DType compute = decisions.uses[first].compute;
    std::vector<std::string> notes;
    if (spread.skip)
      notes.push_back(concat("skip spread to all projections and their ",
                             "biases from the rule at ",
                             print(spread.skip->place)));
    if (spread.compute)
      notes.push_back(concat("compute ", getName(compute),
                             " spread to all contractions from the rule at ",
                             print(spread.compute->place)));
    decisions.units.push_back(
        {unit.path, unit.attention, compute, std::move(notes)});
  }
}

void Resolver::decideAttentions() {
  for (auto [attention, unit] :
       llvm::zip_equal(model.attentions, units.unitOfAttention)) {
    llvm::ArrayRef<size_t> projections =
        unit ? units.units[*unit].projections : attention.projections;
    const auto *decided = llvm::find_if(projections, [&](size_t use) {
      return uses[use].compute.value.has_value();
    });
    bool isDecided = decided != projections.end();
    decisions.attentions.push_back({unit, unit && isDecided
                                              ? uses[*decided].compute.value
                                              : std::nullopt});
    if (unit || !isDecided)
      continue;
    decisions.warnings.push_back(
        {"attention-outside-unit",
         concat("the attention around '",
                model.tensors[model.uses[*decided].tensor].names.front(),
                "' lies in no attention unit, so 'compute' reaches its ",
                "projections but not QK^T and PV; give the module that holds ",
                "it 'unit: true'")});
  }
}

llvm::Expected<Decisions> Resolver::run() {
  // Units are settled first, since a skip spreads over those of the whole
  // policy at its own place in the order.
  Matcher matcher(model, tree);
  std::vector<Selection> selections;
  std::vector<UnitChoice> unitChoices(tree.modules.size());
  decisions.fp32Math.resize(model.sites.size());
  for (auto [index, rule] : llvm::enumerate(policy.rules)) {
    Selection selection = matcher.select(*rule, faults);
    for (size_t module : selection.modules.set_bits())
      unitChoices[module] = {rule->unit, index + 1};
    for (size_t site : selection.sites.set_bits())
      decisions.fp32Math[site] = true;
    selections.push_back(std::move(selection));
  }
  units = formUnits(model, tree, unitChoices);
  spreads.resize(units.units.size());

  startHistories();
  findTrainable(selections);
  for (auto [rule, selection] : llvm::zip_equal(policy.rules, selections))
    apply(*rule, selection.uses);

  decideUses();
  decideTensors();
  decideUnits();
  decideAttentions();
  if (llvm::Error error = faults.take())
    return error;
  llvm::append_range(
      decisions.warnings,
      findOverriddenRules(policy, model, selections, unitChoices, *this));
  llvm::append_range(decisions.warnings,
                     findHazards(model, tree, *this, decisions));
  llvm::append_range(decisions.warnings,
                     findMisses(policy, model, selections, *this, decisions));
  return std::move(decisions);
}

llvm::Expected<Decisions> resolve(const Policy &policy, const Model &model) {
  return Resolver(policy, model).run();
}

} // namespace diecast::policy
