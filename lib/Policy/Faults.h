// Collects the faults of a policy, so that one run reports them all.

#ifndef DIECAST_LIB_POLICY_FAULTS_H
#define DIECAST_LIB_POLICY_FAULTS_H

#include "diecast/Policy/Policy.h"

#include <optional>
#include <set>
#include <tuple>

namespace diecast::policy {

/// As `file:line:column`, or `file` alone.
std::string print(const Place &place);

class Faults {
public:
  /// A fault that an alias repeats is kept once.
  void add(const Place &place, const llvm::Twine &text);

  size_t size() const { return numAdded; }
  /// True once a fault has been left out, as for a large file that is no
  /// policy.
  bool isFull() const { return firstOmitted.has_value(); }

  /// The faults of each file in its order, or success if there are none.
  llvm::Error take();

private:
  /// File, line, column and text.
  std::set<std::tuple<std::string, unsigned, unsigned, std::string>> faults;
  size_t numAdded = 0;
  std::optional<Place> firstOmitted;
};

} // namespace diecast::policy

#endif // DIECAST_LIB_POLICY_FAULTS_H
