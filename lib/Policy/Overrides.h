// Finds the rules of which later rules leave nothing.

#ifndef DIECAST_LIB_POLICY_OVERRIDES_H
#define DIECAST_LIB_POLICY_OVERRIDES_H

#include "Fields.h"
#include "Matcher.h"
#include "Units.h"

namespace diecast::policy {

/// `selections` has one entry for each rule, and `units` for each module.
std::vector<Decisions::Warning>
findOverriddenRules(const Policy &policy, const Model &model,
                    llvm::ArrayRef<Selection> selections,
                    llvm::ArrayRef<UnitChoice> units, const Fields &fields);

} // namespace diecast::policy

#endif // DIECAST_LIB_POLICY_OVERRIDES_H
