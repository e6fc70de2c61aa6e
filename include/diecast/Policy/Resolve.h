// Applies a policy's rules to a description of a model.

#ifndef DIECAST_POLICY_RESOLVE_H
#define DIECAST_POLICY_RESOLVE_H

#include "diecast/Numerics/Format.h"
#include "diecast/Policy/Policy.h"

#include <map>

namespace diecast::policy {

/// What rules can select. Paths are dotted, and the root's is ".".
struct Model {
  struct Tensor {
    /// Its name, then its aliases.
    std::vector<std::string> names;
    /// Its dtype in the graph. Rules change only fp32, bf16 and fp16 tensors.
    DType type = DType::F32;
    bool isBuffer = false;
    /// Its format in the checkpoint, if that is known. An fp8 one is its
    /// default storage.
    std::optional<Format> checkpoint;
    /// Whether the IR has it in that format, which no rule then changes.
    bool isTyped = false;
    /// Whether the graph computes its gradient.
    bool hasGradient = false;
  };

  /// Where an op runs.
  struct Site {
    /// The innermost running module, or empty if the IR does not say.
    std::string scope;
    std::vector<std::string> functions;
  };

  /// Every tensor has at least one: a tensor that no op reads has one of kind
  /// Other or Buffer, with no scope.
  struct Use {
    size_t tensor = 0;
    Kind kind = Kind::Other;
    Site site;
    /// The dtype that the graph gives the use, and a contraction's result.
    DType compute = DType::F32;
    DType output = DType::F32;
    /// For a bias: the use of the weight whose result it is added to.
    std::optional<size_t> weight;
    /// For another kind than Weight: a product's operand is computed from it.
    bool isIndirectWeight = false;
    /// Which of the model's entry functions it is in.
    size_t entry = 0;
    /// If it reads one layer of a stack of matrices, that layer's position.
    std::optional<int64_t> layer = std::nullopt;
  };

  /// A softmax between two contractions, QK^T and PV.
  struct Attention {
    Site site;
    /// The weight uses that feed it, and the one that it feeds.
    std::vector<size_t> projections;
  };

  /// A matrix that reaches a product, and is no parameter.
  struct Stray {
    /// Such as `argument 1`.
    std::string description;
    /// Why it is none, and the remedy.
    std::string reason;
  };

  /// Class names by module path, most derived first. Empty if the IR has none.
  std::map<std::string, std::vector<std::string>> classes;
  std::vector<Tensor> tensors;
  std::vector<Use> uses;
  std::vector<Attention> attentions;
  /// The distinct sites of all ops, for `math`.
  std::vector<Site> sites;
  std::vector<Stray> strays = {};
  /// Why each indirect weight is one, and the remedy, by the use's position.
  std::map<size_t, std::string> missReasons = {};
};

/// What a policy decides. Lists run parallel to the Model's.
struct Decisions {
  /// Where the rule is that chose each field, by the field's key. A field that
  /// has its default is absent, unless a skip returned it there.
  using Choices = std::map<std::string, Place>;

  struct Tensor {
    Format storage;
    Format gather;
    DType reduce = DType::F32;
    Format wire;
    bool frozen = false;
    bool failOnOverflow = false;
    Choices choices;
    /// Empty for the default, which `{block}` in it also stands for.
    std::string group = {};
    bool reshard = true;
  };

  struct Use {
    /// The use's scope, or else the module in its tensor's name.
    std::string module;
    size_t unit = 0;
    DType compute = DType::F32;
    DType output = DType::F32;
    Choices choices;
  };

  struct Unit {
    std::string path;
    bool attention = false;
    /// What its contractions share; for a unit with none, its first use's.
    DType compute = DType::F32;
    /// Each choice that spread over the unit, with its rule's file and line.
    std::vector<std::string> notes;
  };

  struct Attention {
    /// Unset if it lies in no attention unit.
    std::optional<size_t> unit;
    /// Unset if no rule decides it, and it stays as in the graph.
    std::optional<DType> compute;
  };

  struct Warning {
    /// Stable, such as `tied-storage`.
    std::string code;
    std::string message;
  };

  std::vector<Tensor> tensors;
  std::vector<Use> uses;
  std::vector<Attention> attentions;
  /// For each site, whether its ops run in fp32.
  std::vector<bool> fp32Math;
  /// In the order of their first use.
  std::vector<Unit> units;
  std::vector<Warning> warnings;
};

/// Fails with one PolicyError for each fault.
llvm::Expected<Decisions> resolve(const Policy &policy, const Model &model);

} // namespace diecast::policy

#endif // DIECAST_POLICY_RESOLVE_H
