// Turns one policy file's YAML into rules, and checks all that needs no model.

#ifndef DIECAST_LIB_POLICY_PARSE_H
#define DIECAST_LIB_POLICY_PARSE_H

#include "Faults.h"
#include "Rule.h"

namespace diecast::policy {

struct PolicyFile {
  /// An entry of `extends`.
  struct Base {
    std::string name;
    Place place;
  };

  std::vector<Base> bases;
  std::vector<Rule> rules;
};

PolicyFile parseFile(llvm::StringRef text, llvm::StringRef file,
                     Faults &faults);

} // namespace diecast::policy

#endif // DIECAST_LIB_POLICY_PARSE_H
