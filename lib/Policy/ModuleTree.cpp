// The modules of a model, and where each use of a tensor lies among them.

#include "ModuleTree.h"

#include "llvm/ADT/DenseSet.h"

using llvm::StringRef;

namespace diecast::policy {

static StringRef getParentPath(StringRef path) {
  size_t dot = path.rfind('.');
  return dot == StringRef::npos ? "" : path.take_front(dot);
}

ModuleTree::ModuleTree(const Model &model)
    : modules{{.path = "."}}, uses(model.uses.size()),
      ids{{".", root}, {"", root}} {
  for (const auto &[path, classes] : model.classes) {
    size_t module = add(path);
    modules[module].classes = classes;
  }
  for (const Model::Site &site : model.sites)
    add(site.scope);
  for (const Model::Attention &attention : model.attentions)
    add(attention.site.scope);

  std::vector<llvm::SmallVector<size_t, 2>> usesOf(model.tensors.size());
  for (auto [id, use] : llvm::enumerate(model.uses))
    usesOf[use.tensor].push_back(id);
  for (auto [tensor, useIds] : llvm::zip_equal(model.tensors, usesOf))
    placeUses(model, tensor, useIds);
}

size_t ModuleTree::add(StringRef path) {
  llvm::SmallVector<StringRef> missing;
  for (; !ids.contains(path); path = getParentPath(path))
    missing.push_back(path);
  size_t id = ids.lookup(path);
  for (StringRef child : llvm::reverse(missing)) {
    modules.push_back({.path = child.str(), .parent = id});
    ids[child] = id = modules.size() - 1;
  }
  return id;
}

void ModuleTree::placeUses(const Model &model, const Model::Tensor &tensor,
                           llvm::ArrayRef<size_t> useIds) {
  llvm::SmallVector<size_t> owners;
  for (StringRef name : tensor.names)
    owners.push_back(add(getParentPath(name)));

  llvm::SmallDenseSet<size_t, 16> running = {root};
  for (size_t id : useIds) {
    Use &use = uses[id];
    StringRef scope = model.uses[id].site.scope;
    use.scope = scope.empty() ? owners.front() : add(scope);
    for (size_t m = use.scope; m != root; m = modules[m].parent)
      use.selectors.push_back(m);
    use.selectors.push_back(root);
    running.insert_range(use.selectors);

    // Its name is the one whose module shares the most with its scope.
    auto closeness = [&](size_t owner) {
      return std::pair(findCommonAncestor(owner, use.scope),
                       owner == use.scope);
    };
    use.name = std::ranges::max_element(owners, {}, closeness) - owners.begin();
    use.owner = owners[use.name];
  }

  // An owner that runs a tied tensor must not also select the other uses.
  bool isTied = owners.size() > 1;
  for (size_t id : useIds) {
    auto &selectors = uses[id].selectors;
    for (size_t m : owners)
      for (; !(isTied && running.contains(m)) &&
             !llvm::is_contained(selectors, m);
           m = modules[m].parent)
        selectors.push_back(m);
  }
}

bool ModuleTree::contains(size_t outer, size_t inner) const {
  return findCommonAncestor(outer, inner) == outer;
}

size_t ModuleTree::findCommonAncestor(size_t a, size_t b) const {
  while (a != b) {
    size_t &later = a > b ? a : b;
    later = modules[later].parent;
  }
  return a;
}

llvm::BitVector ModuleTree::addDescendants(llvm::BitVector set) const {
  for (auto [id, module] : llvm::enumerate(modules))
    if (set[module.parent])
      set.set(id);
  return set;
}

} // namespace diecast::policy
