// Checks that rules agree on the storage of a tensor that modules share.

#include "Ties.h"

#include "diecast/Support/Text.h"

namespace diecast::policy {

/// Which of the tensor's names the rule's `name` patterns match.
static llvm::BitVector matchNames(const Rule &rule,
                                  const Model::Tensor &tensor) {
  llvm::BitVector matched(tensor.names.size());
  for (auto [index, name] : llvm::enumerate(tensor.names))
    for (const Pattern &pattern : rule.patterns[ByName])
      if (pattern.matches(name))
        matched.set(index);
  return matched;
}

void checkNameRules(const StorageHistory &history, Faults &faults) {
  const Model::Tensor &tensor = *history.tensor;
  // Only distinct choices are kept, so that repeats cost no quadratic time.
  std::vector<std::pair<const StorageChoice *, llvm::BitVector>> earlier;
  for (const StorageChoice &choice : history.choices) {
    llvm::BitVector names = matchNames(*choice.rule, tensor);
    if (names.none())
      continue;
    bool isRepeat = false;
    for (const auto &[other, otherNames] : earlier) {
      bool agrees = other->format == choice.format;
      isRepeat |= agrees && otherNames == names;
      if (agrees || names.anyCommon(otherNames))
        continue;
      return faults.add(
          choice.rule->place,
          concat("'", tensor.names[names.find_first()], "' and '",
                 tensor.names[otherNames.find_first()],
                 "' are one tied tensor, which this rule stores as ",
                 choice.format.getName(), " and the rule at ",
                 print(other->rule->place), " as ", other->format.getName(),
                 "; give it one storage, and set 'compute' for each module"));
    }
    if (!isRepeat)
      earlier.emplace_back(&choice, std::move(names));
  }
}

std::optional<Decisions::Warning>
checkOtherModules(const StorageHistory &history, const ModuleTree &tree) {
  // A preset that leaves a tie at its default does so on purpose, as for a head
  // that it knows only by its embedding.
  auto isPresets = [](const StorageChoice &choice) {
    return choice.rule->inPreset;
  };
  if (history.choices.empty() ||
      (llvm::all_of(history.choices, isPresets) &&
       history.choices.back().format == history.initial))
    return std::nullopt;

  // What each module would store if the tensor were its own. A `name` rule
  // reaches every use, but its author meant the modules of the names it spells.
  std::map<size_t, Format> asked;
  for (size_t use : history.uses)
    asked[tree.uses[use].scope] = history.initial;
  for (const StorageChoice &choice : history.choices) {
    llvm::BitVector names = matchNames(*choice.rule, *history.tensor);
    for (size_t use : choice.uses)
      if (names.none() || names[tree.uses[use].name])
        asked[tree.uses[use].scope] = choice.format;
  }

  const StorageChoice &last = history.choices.back();
  for (const auto &[module, format] : asked)
    if (format != last.format)
      return Decisions::Warning{
          "tied-storage",
          concat("the rule at ", print(last.rule->place), " stores the tied ",
                 "tensor ", printNames(history.tensor->names), " as ",
                 last.format.getName(), ", which changes it from ",
                 format.getName(), " for module '", tree.modules[module].path,
                 "' too; select both modules, or set 'compute' instead")};
  return std::nullopt;
}

} // namespace diecast::policy
