// Checks that rules agree on the storage of a tensor that modules share.

#ifndef DIECAST_LIB_POLICY_TIES_H
#define DIECAST_LIB_POLICY_TIES_H

#include "Faults.h"
#include "ModuleTree.h"
#include "Rule.h"

namespace diecast::policy {

/// One rule's choice of a tensor's storage, a skip included.
struct StorageChoice {
  const Rule *rule = nullptr;
  Format format;
  /// The uses that the rule reaches.
  llvm::SmallVector<size_t, 2> uses;
};

/// What the rules chose for one tensor, in their order.
struct StorageHistory {
  const Model::Tensor *tensor = nullptr;
  Format initial;
  llvm::SmallVector<size_t, 2> uses;
  std::vector<StorageChoice> choices;
};

/// Adds a fault for `name` rules that disagree through different names.
void checkNameRules(const StorageHistory &history, Faults &faults);

/// Warns if the last choice changes the storage of a module it did not select.
std::optional<Decisions::Warning>
checkOtherModules(const StorageHistory &history, const ModuleTree &tree);

} // namespace diecast::policy

#endif // DIECAST_LIB_POLICY_TIES_H
