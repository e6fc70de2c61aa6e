// Finds what a policy's author meant it to reach, and it does not.

#ifndef DIECAST_LIB_POLICY_MISSES_H
#define DIECAST_LIB_POLICY_MISSES_H

#include "Fields.h"
#include "Matcher.h"

namespace diecast::policy {

/// Warns of each matrix that reaches a product and escapes a rule for weights,
/// and of a policy whose rules decide nothing. `selections` has one for each
/// rule.
std::vector<Decisions::Warning> findMisses(const Policy &policy,
                                           const Model &model,
                                           llvm::ArrayRef<Selection> selections,
                                           const Fields &fields,
                                           const Decisions &decisions);

} // namespace diecast::policy

#endif // DIECAST_LIB_POLICY_MISSES_H
