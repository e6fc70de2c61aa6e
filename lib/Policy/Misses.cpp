// Finds what a policy's author meant it to reach, and it does not.

#include "Misses.h"

#include "diecast/Support/Text.h"

#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/StringExtras.h"

namespace diecast::policy {

using Warnings = std::vector<Decisions::Warning>;

static bool setsFormats(const Rule &rule) {
  return rule.storage || rule.compute || rule.gather || rule.wire ||
         rule.output;
}

/// Whether the main field of `rule` fails to reach a use that it did not
/// select. `earlier` are the rules that it would have overridden.
static bool isMissed(const Rule &rule, const TensorFields &tensor,
                     const UseFields &use,
                     const llvm::DenseSet<const Rule *> &earlier) {
  auto differs = [&](const auto &field, const auto &wanted) {
    // A rule that names the tensor is the remedy, wherever it stands.
    return !field.rule || (earlier.contains(field.rule) &&
                           !field.rule->has(ByName) && field.value != wanted);
  };
  if (rule.storage && !tensor.history.tensor->isTyped)
    return differs(tensor.storage, rule.storage);
  if (rule.compute)
    return differs(use.compute, rule.compute);
  return (rule.gather && differs(tensor.gather, rule.gather)) ||
         (rule.wire && differs(tensor.wire, rule.wire)) || rule.output;
}

static void warnOfUses(const Rule &rule, const Model &model,
                       llvm::ArrayRef<size_t> missed, Warnings &warnings) {
  std::map<std::string, std::vector<std::string>> namesByReason;
  for (size_t use : missed) {
    auto reason = model.missReasons.find(use);
    std::vector<std::string> &names =
        namesByReason[reason == model.missReasons.end()
                          ? "it is of kind 'other'; select it by 'name'"
                          : reason->second];
    const std::string &name = model.tensors[model.uses[use].tensor].names[0];
    if (!llvm::is_contained(names, name))
      names.push_back(name);
  }
  for (const auto &[reason, names] : namesByReason)
    warnings.push_back(
        {"missed-weight", concat("the rule at ", print(rule.place), " misses ",
                                 printNames(names), " because ", reason)});
}

static void warnOfStrays(const Rule &rule, const Model &model,
                         Warnings &warnings) {
  std::map<std::string, std::vector<std::string>> byReason;
  for (const Model::Stray &stray : model.strays)
    byReason[stray.reason].push_back(stray.description);
  for (auto &[reason, descriptions] : byReason) {
    constexpr size_t mostListed = 8;
    if (size_t count = descriptions.size(); count > mostListed) {
      descriptions.resize(mostListed);
      descriptions.back() += concat(" and ", count - mostListed, " more");
    }
    warnings.push_back(
        {"missed-weight",
         concat("the rule at ", print(rule.place), " misses ",
                llvm::join(descriptions, ", "), " because ", reason)});
  }
}

/// A rule that keeps a tensor in the dtype that it has anyway decides that.
static bool decidesAnything(llvm::ArrayRef<Selection> selections,
                            const Fields &fields) {
  return llvm::any_of(fields.tensors,
                      [](const TensorFields &tensor) {
                        return tensor.storage.value || tensor.gather.value ||
                               tensor.wire.value || tensor.reduce.value ||
                               tensor.group.value || tensor.frozen.value ||
                               tensor.reshard.value ||
                               tensor.failOnOverflow.value;
                      }) ||
         llvm::any_of(fields.uses,
                      [](const UseFields &use) {
                        return use.compute.value || use.output.value;
                      }) ||
         llvm::any_of(selections, [](const Selection &selection) {
           return selection.sites.any() || selection.modules.any();
         });
}

static std::string explainNoEffect(const Policy &policy, const Model &model) {
  if (model.tensors.empty())
    return "no parameter was found in the model; docs/front-ends.md tells how "
           "weights are found";
  if (model.classes.empty() && llvm::any_of(policy.rules, [](auto &rule) {
        return rule->has(ByClass) && setsFormats(*rule);
      }))
    return "it selects by 'class', and the IR has no class names; select by "
           "'kind', 'module' or 'name'";
  return "its rules skip or pass over every tensor; compare their selectors "
         "with the names and kinds in the report";
}

Warnings findMisses(const Policy &policy, const Model &model,
                    llvm::ArrayRef<Selection> selections, const Fields &fields,
                    const Decisions &decisions) {
  Warnings warnings;
  llvm::DenseSet<const Rule *> earlier;
  const Rule *forAllWeights = nullptr;
  for (auto [rule, selection] : llvm::zip_equal(policy.rules, selections)) {
    std::vector<size_t> missed;
    for (size_t use : selection.missed.set_bits())
      if (isMissed(*rule, fields.tensors[model.uses[use].tensor],
                   fields.uses[use], earlier))
        missed.push_back(use);
    warnOfUses(*rule, model, missed, warnings);
    earlier.insert(rule.get());
    // What is no parameter has no name or module for a rule to narrow by.
    if (!forAllWeights && llvm::is_contained(rule->kinds, Kind::Weight) &&
        setsFormats(*rule) &&
        llvm::all_of(rule->patterns, [](auto &list) { return list.empty(); }))
      forAllWeights = rule.get();
  }
  if (forAllWeights)
    warnOfStrays(*forAllWeights, model, warnings);

  bool isSaid = llvm::any_of(decisions.warnings, [](auto &warning) {
    return warning.code == "no-float-tensor";
  });
  if (!policy.rules.empty() && !isSaid && !decidesAnything(selections, fields))
    warnings.push_back({"no-effect", "the policy changes nothing, because " +
                                         explainNoEffect(policy, model)});
  return warnings;
}

} // namespace diecast::policy
