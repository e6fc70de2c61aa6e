// Finds the decisions that are legal, and seldom meant.

#ifndef DIECAST_LIB_POLICY_HAZARDS_H
#define DIECAST_LIB_POLICY_HAZARDS_H

#include "Fields.h"
#include "Matcher.h"

namespace diecast::policy {

/// Gives one warning for each rule and kind of harm, however many tensors it
/// reaches.
std::vector<Decisions::Warning> findHazards(const Model &model,
                                            const ModuleTree &tree,
                                            const Fields &fields,
                                            const Decisions &decisions);

} // namespace diecast::policy

#endif // DIECAST_LIB_POLICY_HAZARDS_H
