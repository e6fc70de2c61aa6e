// Bounds what a policy file can cost, before its YAML is built.

#ifndef DIECAST_LIB_POLICY_YAMLLIMITS_H
#define DIECAST_LIB_POLICY_YAMLLIMITS_H

#include "Faults.h"

namespace diecast::policy {

/// It has room for a rule for each of 40,000 tensors.
constexpr size_t maxPolicyBytes = 4 << 20;

/// False, with a fault, if `text` nests too deep, or has too much once its
/// aliases are expanded. Bad syntax is left for the reader to report.
bool checkYamlLimits(llvm::StringRef text, llvm::StringRef file,
                     Faults &faults);

} // namespace diecast::policy

#endif // DIECAST_LIB_POLICY_YAMLLIMITS_H
