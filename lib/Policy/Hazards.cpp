// Finds the decisions that are legal, and seldom meant.

#include "Hazards.h"

#include "diecast/Support/Text.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"

using llvm::StringRef;

namespace diecast::policy {

static bool isNarrower(Format format, Format than) {
  return getBitWidth(format.element) < getBitWidth(than.element);
}

/// The last part of a path.
static StringRef getLeaf(const ModuleTree::Module &module) {
  return StringRef(module.path).substr(module.path.rfind('.') + 1);
}

static bool isNorm(const ModuleTree::Module &module) {
  if (!module.classes.empty())
    return llvm::any_of(module.classes,
                        [](StringRef name) { return name.contains("Norm"); });
  StringRef leaf = getLeaf(module);
  return leaf.contains_insensitive("norm") ||
         leaf.rtrim("0123456789") == "ln" || leaf.starts_with("ln_");
}

static bool isRouterClass(StringRef name) {
  return name.ends_with("Router") || name.ends_with("TopKGating") ||
         (name.ends_with("Gate") && name.contains_insensitive("moe"));
}

/// The modules that choose experts, with all below them.
static llvm::BitVector findRouters(const ModuleTree &tree) {
  // A dense MLP may have a `gate` too.
  llvm::BitVector isMixture(tree.modules.size());
  for (auto [id, module] : llvm::enumerate(tree.modules)) {
    if (getLeaf(module) == "experts")
      isMixture.set(module.parent);
    for (StringRef name : module.classes)
      if (name.contains_insensitive("moe") && !name.ends_with("MLP"))
        isMixture.set(id);
  }
  llvm::BitVector routers;
  for (const ModuleTree::Module &module : tree.modules)
    routers.push_back(llvm::any_of(module.classes, isRouterClass) ||
                      getLeaf(module) == "router" ||
                      (getLeaf(module) == "gate" && isMixture[module.parent]));
  return tree.addDescendants(routers);
}

namespace {

/// A warning reads: the rule at P `verb` TENSORS `rest`.
struct Harm {
  auto operator<=>(const Harm &) const = default;

  const Rule *rule = nullptr;
  std::string code;
  std::string verb;
  std::string rest;
};

class HazardFinder {
public:
  HazardFinder(const Model &model, const ModuleTree &tree, const Fields &fields,
               const Decisions &decisions)
      : model(model), tree(tree), fields(fields), decisions(decisions),
        routers(findRouters(tree)) {}

  void checkFeeds(size_t use);
  void checkNarrowing(size_t use);
  std::vector<Decisions::Warning> getWarnings() const;

private:
  void add(size_t use, const Harm &harm) {
    harms[harm].insert(model.uses[use].tensor);
  }

  const Model &model;
  const ModuleTree &tree;
  const Fields &fields;
  const Decisions &decisions;
  llvm::BitVector routers;
  llvm::MapVector<Harm, llvm::SetVector<size_t>, std::map<Harm, unsigned>>
      harms;
};

} // namespace

void HazardFinder::checkFeeds(size_t use) {
  if (decisions.uses[use].compute != DType::F32)
    return;
  const TensorFields &tensor = fields.tensors[model.uses[use].tensor];
  auto check = [&](const char *key, const Field<Format> &field) {
    // A format as wide as the storage loses nothing on the way.
    if (field.value && isNarrower(*field.value, tensor.getStorage()))
      add(use, {field.rule, concat("narrow-", key), "feeds the fp32 compute of",
                concat("from a ", key, " in ", field.value->getName(),
                       ", which has already lost the bits; set '", key, ": ",
                       tensor.getStorage().getName(), "' there")});
  };
  check("gather", tensor.gather);
  // The graph's own fp32 says nothing of what the inference engine needs. A
  // buffer has a warning of its own.
  if (fields.getDefaultWire(tensor).element == DType::F32 &&
      !tensor.history.tensor->isBuffer)
    check("wire", tensor.wire);
}

void HazardFinder::checkNarrowing(size_t id) {
  const Model::Use &use = model.uses[id];
  const Model::Tensor &graph = model.tensors[use.tensor];
  size_t owner = tree.uses[id].owner;
  const char *noun = nullptr;
  if (graph.isBuffer)
    noun = "buffer";
  else if (routers[owner])
    noun = "router";
  else if (use.kind == Kind::Other && isNorm(tree.modules[owner]))
    noun = "norm";
  else
    return;

  const TensorFields &tensor = fields.tensors[use.tensor];
  const UseFields &own = fields.uses[id];
  auto asFormat = [](const Field<DType> &field) {
    return field.value ? Field<Format>{Format{*field.value}, field.rule}
                       : Field<Format>{};
  };
  // Parameters travel in bf16 by default, so only less than that is news.
  Format wire = graph.isBuffer ? tensor.history.initial : Format{DType::BF16};
  const std::tuple<const char *, Field<Format>, Format> steps[] = {
      {"storage", tensor.storage, tensor.history.initial},
      {"gather", tensor.gather, tensor.history.initial},
      {"compute", asFormat(own.compute), {use.compute}},
      {"output", asFormat(own.output), {use.output}},
      {"wire", tensor.wire, wire}};
  for (const auto &[key, field, before] : steps)
    if (field.value && isNarrower(*field.value, before))
      return add(
          id,
          {field.rule, concat("narrowed-", noun), concat("narrows the ", noun),
           concat("from ", before.getName(), " to ", field.value->getName(),
                  " by '", key, "', which saves little and can change results ",
                  "much; set '", key, ": ", before.getName(),
                  "' for it in a later rule")});
}

std::vector<Decisions::Warning> HazardFinder::getWarnings() const {
  std::vector<Decisions::Warning> warnings;
  for (const auto &[harm, tensors] : harms) {
    std::vector<std::string> names;
    for (size_t tensor : tensors)
      names.push_back(model.tensors[tensor].names.front());
    warnings.push_back(
        {harm.code, concat("the rule at ", print(harm.rule->place), " ",
                           harm.verb, " ", printNames(names), " ", harm.rest)});
  }
  return warnings;
}

std::vector<Decisions::Warning> findHazards(const Model &model,
                                            const ModuleTree &tree,
                                            const Fields &fields,
                                            const Decisions &decisions) {
  HazardFinder finder(model, tree, fields, decisions);
  for (size_t use = 0; use < model.uses.size(); ++use) {
    finder.checkFeeds(use);
    finder.checkNarrowing(use);
  }
  return finder.getWarnings();
}

} // namespace diecast::policy
