// The modules of a model, and where each use of a tensor lies among them.

#ifndef DIECAST_LIB_POLICY_MODULETREE_H
#define DIECAST_LIB_POLICY_MODULETREE_H

#include "diecast/Policy/Resolve.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringMap.h"

namespace diecast::policy {

/// Modules are numbered so that a parent comes before its children.
class ModuleTree {
public:
  static constexpr size_t root = 0;

  struct Module {
    std::string path;
    /// The root's parent is the root.
    size_t parent = root;
    llvm::ArrayRef<std::string> classes;
  };

  struct Use {
    /// The module that it runs in.
    size_t scope = root;
    /// Which of its tensor's names it goes by, and the module in that name.
    size_t name = 0;
    size_t owner = root;
    /// Every module that selects it, those above included.
    llvm::SmallVector<size_t, 8> selectors;
  };

  explicit ModuleTree(const Model &model);

  /// The module of a site of the model; the root if the site names none.
  size_t find(const Model::Site &site) const { return ids.lookup(site.scope); }
  bool contains(size_t outer, size_t inner) const;
  size_t findCommonAncestor(size_t a, size_t b) const;
  llvm::BitVector addDescendants(llvm::BitVector set) const;

  std::vector<Module> modules;
  std::vector<Use> uses;

private:
  size_t add(llvm::StringRef path);
  void placeUses(const Model &model, const Model::Tensor &tensor,
                 llvm::ArrayRef<size_t> useIds);

  llvm::StringMap<size_t> ids;
};

} // namespace diecast::policy

#endif // DIECAST_LIB_POLICY_MODULETREE_H
