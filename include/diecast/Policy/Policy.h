// A policy: rules that select uses of parameters and set their dtypes.

#ifndef DIECAST_POLICY_POLICY_H
#define DIECAST_POLICY_POLICY_H

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <memory>
#include <string>
#include <vector>

namespace diecast::policy {

/// What a use does with its tensor.
enum class Kind : uint8_t { Weight, Embedding, Bias, Other, Buffer };

/// The name that policies and reports use, such as `weight`.
llvm::StringRef getName(Kind kind);

/// A place in a policy file. Lines and columns count from 1; 0 means that the
/// whole file is meant.
struct Place {
  std::string file;
  unsigned line = 0;
  unsigned column = 0;
};

class PolicyError : public llvm::ErrorInfo<PolicyError> {
public:
  static char ID;

  PolicyError(Place place, std::string text)
      : place(std::move(place)), text(std::move(text)) {}

  void log(llvm::raw_ostream &os) const override;
  std::error_code convertToErrorCode() const override;

  Place place;
  std::string text;
};

struct Rule;

/// Immutable, and cheap to copy. The default one has no rules.
struct Policy {
  std::vector<std::shared_ptr<const Rule>> rules;
  /// Those that it was read from, without presets.
  std::vector<std::string> files;
};

/// Both fail with one or more PolicyErrors. `file` names the text in messages,
/// and `extends` looks in its folder. Where no such file exists, `loadPolicy`
/// takes the name of a preset.
llvm::Expected<Policy> parsePolicy(llvm::StringRef text, llvm::StringRef file);
llvm::Expected<Policy> loadPolicy(llvm::StringRef file);

/// For a policy that travels inside another file, and so lies in no folder: its
/// `extends` takes only presets. `name` names the text in messages.
llvm::Expected<Policy> parseEmbeddedPolicy(llvm::StringRef text,
                                           llvm::StringRef name);

} // namespace diecast::policy

#endif // DIECAST_POLICY_POLICY_H
