// Finds what a rule's selectors select in a model.

#ifndef DIECAST_LIB_POLICY_MATCHER_H
#define DIECAST_LIB_POLICY_MATCHER_H

#include "Faults.h"
#include "ModuleTree.h"
#include "Rule.h"

namespace diecast::policy {

struct Selection {
  llvm::BitVector uses;
  /// The indirect weights that it would select if they were weights.
  llvm::BitVector missed;
  /// Empty unless the rule sets `math`.
  llvm::BitVector sites;
  /// Empty unless the rule sets `unit`.
  llvm::BitVector modules;
};

class Matcher {
public:
  Matcher(const Model &model, const ModuleTree &tree);

  /// Adds a fault for each pattern that matches nothing, or else for a rule
  /// that applies to nothing.
  Selection select(const Rule &rule, Faults &faults);

private:
  llvm::BitVector match(const Rule &rule, Selector selector);
  llvm::BitVector selectUses(const Rule &rule, bool withBuffers);
  llvm::BitVector narrow(const Rule &rule, llvm::BitVector uses);
  llvm::BitVector selectSites(const Rule &rule);
  llvm::BitVector selectModules(const Rule &rule);
  bool checkPatterns(const Rule &rule, Faults &faults);
  std::string adviseOn(const Pattern &pattern, Selector selector);
  std::string explainEmpty(const Rule &rule, const Selection &selection);

  const Model &model;
  const ModuleTree &tree;
  /// Names stand for uses, paths and classes for modules, and functions for
  /// uses followed by sites.
  std::array<NameTable, selectors.size()> tables;
  std::vector<llvm::SmallVector<size_t, 2>> usesOfModule;
  std::map<Kind, llvm::BitVector> usesOfKind;
  llvm::BitVector indirectWeights;
};

} // namespace diecast::policy

#endif // DIECAST_LIB_POLICY_MATCHER_H
