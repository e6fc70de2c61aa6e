// Describes small models, applies rules to them and reads the result by name.

#ifndef DIECAST_TEST_UNIT_POLICY_POLICYFIXTURE_H
#define DIECAST_TEST_UNIT_POLICY_POLICYFIXTURE_H

#include "diecast/Policy/Resolve.h"

#include <gmock/gmock.h>

namespace diecast::policy {

using Strings = std::vector<std::string>;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::StartsWith;

/// One message for each fault.
Strings getMessages(llvm::Error error);

/// Rules are given one by one, and the first is on line 3 of `p.yaml`.
class PolicyFixture : public testing::Test {
protected:
  /// Each returns the index of the use that it adds.
  size_t addTensor(const std::string &name, Kind kind,
                   const std::string &scope = "", DType type = DType::F32);
  size_t addTiedUse(const std::string &alias, size_t firstUse, Kind kind,
                    const std::string &scope);
  /// A weight and its bias, named `prefix` + `weight` and `prefix` + `bias`.
  size_t addProjection(const std::string &prefix, const std::string &scope);
  size_t addLinear(const std::string &path);

  /// A tied `embed` and `head`, `rope` with a buffer, and `layers.N` with
  /// `attn.{q,k,o,q_norm}`, `norm` and `mlp.{gate,up}`.
  void addDecoder(int numLayers = 1);
  void addMultiheadAttention(const std::string &path);

  void apply(const Strings &rules);
  Strings getFaults(const Strings &rules);
  /// The tensors that these selectors reach.
  Strings select(const std::string &selectors);

  const Decisions::Tensor &tensor(const std::string &name) const;
  /// The use that was added under that name.
  const Decisions::Use &use(const std::string &name) const;
  const Decisions::Unit &unit(const std::string &name) const;
  std::string storage(const std::string &name) const;
  Strings getUnitPaths() const;
  Strings getWarningCodes() const;

  Model model;
  Decisions decisions;

private:
  llvm::Expected<Decisions> resolveRules(const Strings &rules);

  std::map<std::string, size_t> usesByName;
};

} // namespace diecast::policy

#endif // DIECAST_TEST_UNIT_POLICY_POLICYFIXTURE_H
