// Lists the rules that need to know a model's source functions.

#ifndef DIECAST_POLICY_FUNCTIONRULES_H
#define DIECAST_POLICY_FUNCTIONRULES_H

#include "diecast/Policy/Policy.h"

namespace diecast::policy {

/// A line for each rule that selects by `function`: `uses` if it sets something
/// for them or else `math`, a space, and the rule's place.
std::string listFunctionRules(const Policy &policy);

} // namespace diecast::policy

#endif // DIECAST_POLICY_FUNCTIONRULES_H
