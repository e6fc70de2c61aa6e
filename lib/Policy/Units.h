// Divides the uses of a model's tensors into casting units.

#ifndef DIECAST_LIB_POLICY_UNITS_H
#define DIECAST_LIB_POLICY_UNITS_H

#include "ModuleTree.h"

namespace diecast::policy {

/// What the last rule to set `unit` on a module says.
struct UnitChoice {
  std::optional<bool> isUnit;
  /// The rule's position in the policy, from 1.
  size_t order = 0;
};

struct Units {
  struct Unit {
    std::string path;
    bool attention = false;
    /// Whether `compute` and `skip` spread over its projections.
    bool shared = false;
    std::vector<size_t> uses;
    std::vector<size_t> projections;
  };

  /// In the order of their first use.
  std::vector<Unit> units;
  std::vector<size_t> unitOfUse;
  std::vector<std::optional<size_t>> unitOfAttention;
};

/// `choices` has one entry for each module.
Units formUnits(const Model &model, const ModuleTree &tree,
                llvm::ArrayRef<UnitChoice> choices);

} // namespace diecast::policy

#endif // DIECAST_LIB_POLICY_UNITS_H
