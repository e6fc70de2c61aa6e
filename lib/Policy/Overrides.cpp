// Finds the rules of which later rules leave nothing.

#include "Overrides.h"

#include "diecast/Support/Text.h"

#include "llvm/ADT/DenseMap.h"

namespace diecast::policy {

namespace {

/// What became of the things that one rule asked for.
struct Fate {
  void note(bool holds, const Rule *last) {
    survives |= holds;
    if (!holds && !winner)
      winner = last;
  }

  template <typename T>
  void note(const std::optional<T> &asked, const Field<T> &field) {
    if (asked)
      note(field.value == asked, field.rule);
  }

  bool survives = false;
  /// One of the rules that overrode it.
  const Rule *winner = nullptr;
};

} // namespace

static void follow(const Rule &rule, Kind kind, const TensorFields &tensor,
                   const UseFields &use, Fate &fate) {
  Format storage = tensor.getStorage(), initial = tensor.history.initial;
  // What a skip asks for is that the tensor is not narrowed.
  if (rule.storage)
    fate.note(storage == rule.storage, tensor.storage.rule);
  else if (rule.skip == true)
    fate.note(storage == initial || storage.element == DType::F32,
              tensor.storage.rule);
  // A skip also counts where it took back what an earlier rule had set.
  fate.survives |= llvm::is_contained(
      {tensor.gather.rule, use.compute.rule, use.output.rule}, &rule);
  fate.note(rule.gather, tensor.gather);
  fate.note(rule.reduce, tensor.reduce);
  fate.note(rule.wire, tensor.wire);
  fate.note(rule.frozen, tensor.frozen);
  fate.note(rule.group, tensor.group);
  fate.note(rule.reshard, tensor.reshard);
  fate.note(rule.failOnOverflow, tensor.failOnOverflow);
  fate.note(rule.compute, use.compute);
  if (kind == Kind::Weight)
    fate.note(rule.output, use.output);
}

std::vector<Decisions::Warning>
findOverriddenRules(const Policy &policy, const Model &model,
                    llvm::ArrayRef<Selection> selections,
                    llvm::ArrayRef<UnitChoice> units, const Fields &fields) {
  llvm::DenseMap<const Rule *, const Selection *> selectionOf;
  for (auto [rule, selection] : llvm::zip_equal(policy.rules, selections))
    selectionOf[rule.get()] = &selection;

  std::vector<Decisions::Warning> warnings;
  for (auto [rule, selection] : llvm::zip_equal(policy.rules, selections)) {
    // Nobody can edit a preset, and nothing takes `math` back.
    if (rule->inPreset || selection.sites.any())
      continue;
    Fate fate;
    for (size_t module : selection.modules.set_bits())
      fate.note(units[module].isUnit == rule->unit,
                policy.rules[units[module].order - 1].get());
    for (size_t id : selection.uses.set_bits())
      if (const Model::Use &use = model.uses[id];
          !fate.survives && isPlainFloat(model.tensors[use.tensor].type))
        follow(*rule, use.kind, fields.tensors[use.tensor], fields.uses[id],
               fate);
    if (fate.survives || !fate.winner)
      continue;
    // Restating a rule of another file is how one replaces it.
    if (fate.winner->place.file != rule->place.file &&
        selectionOf[fate.winner]->uses == selection.uses)
      continue;
    warnings.push_back(
        {"overridden-rule",
         concat("the rule at ", print(rule->place), " has no effect: all that ",
                "it sets is overridden, as by the rule at ",
                print(fate.winner->place),
                "; put the general rule first and its exceptions after it")});
  }
  return warnings;
}

} // namespace diecast::policy
