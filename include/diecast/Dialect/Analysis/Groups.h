// Which parameters share a collective.

#ifndef DIECAST_DIALECT_ANALYSIS_GROUPS_H
#define DIECAST_DIALECT_ANALYSIS_GROUPS_H

#include "diecast/Dialect/Analysis/Program.h"

namespace diecast {

/// The group that the policy gives a parameter. The default is the repeated
/// block that it is in, such as `layers.0` or `layers_0`, or else `.`.
std::string getGroupName(const Parameter &parameter);

} // namespace diecast

#endif // DIECAST_DIALECT_ANALYSIS_GROUPS_H
