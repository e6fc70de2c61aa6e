// What a policy does to a model, as `diecast explain` prints it.

#ifndef DIECAST_REPORT_REPORT_H
#define DIECAST_REPORT_REPORT_H

#include "diecast/Numerics/Encoding.h"
#include "mlir/IR/BuiltinOps.h"

#include <map>

namespace diecast {

struct Report {
  /// The `file:line` of the rule that chose each field, by the field's key.
  using Rules = std::map<std::string, std::string>;

  /// A float tensor in its formats.
  struct Encodings {
    Encoding storage;
    Encoding gather;
    Encoding wire;
  };

  /// What storing and gathering do to a checkpoint's values.
  struct Damage {
    /// The norm of the change, over the norm of the finite values.
    double error = 0;
    /// Shares of all values.
    double clipped = 0;
    double zeroed = 0;
  };

  /// Bytes in the storage, gather and wire formats, with scales.
  struct Share {
    bool operator==(const Share &) const = default;

    int64_t stored = 0;
    int64_t gathered = 0;
    int64_t sent = 0;
  };

  struct Use {
    std::string module;
    std::string unit;
    std::string kind;
    std::string compute;
    std::string output;
    bool fused = false;
    /// Why a weight or embedding is not fused.
    std::string obstacle;
    /// The id of its `diecast.use`.
    int64_t id = 0;
    Rules rules;
    /// Whether only gradients need it.
    bool backward = false;
  };

  struct Parameter {
    std::string name;
    std::vector<std::string> aliases;
    std::string kind;
    std::vector<int64_t> shape;
    std::string graphDType;
    std::string storage;
    std::string gather;
    std::string reduce;
    std::string wire;
    bool frozen = false;
    int64_t graphBytes = 0;
    /// In the storage format, with scales.
    int64_t bytes = 0;
    std::vector<Use> uses;
    Rules rules;
    /// Unset for a tensor that rules cannot change.
    std::optional<Encodings> encodings;
    /// Set by `readWeights`, if it has encodings and uses.
    std::optional<Damage> damage;
    /// The second gathered form of an MXFP8 weight, if a backward use needs it.
    std::optional<Encoding> columnWise = std::nullopt;
    /// The axes of its output features.
    std::vector<int64_t> channels = {};
    bool saturates = false;
  };

  struct Unit {
    std::string path;
    bool attention = false;
    std::string compute;
    std::vector<std::string> parameters;
    std::vector<std::string> notes;
    /// What a rule rounds the operands of QK^T and PV to, or empty.
    std::string attentionCompute = {};
  };

  /// Where an op runs.
  struct Site {
    bool operator==(const Site &) const = default;

    std::string module;
    std::vector<std::string> functions;
  };

  struct Group {
    std::string name;
    std::vector<std::string> parameters;
    /// What each rank holds and sends, padding included.
    int64_t bytesPerRank = 0;
    /// In one run: 2 if it is resharded after the forward pass.
    int64_t gathers = 1;
  };

  /// One reduce-scatter.
  struct Reduction {
    std::string group;
    std::string dtype;
    std::vector<std::string> parameters;
    /// Of the whole gradients, which each rank computes.
    int64_t bytes = 0;
  };

  /// The gathered scales of an MXFP8 parameter, in the target's layout.
  struct Scales {
    std::string parameter;
    bool columnWise = false;
    std::vector<int64_t> shape;
    std::vector<int64_t> padded;
  };

  /// How one parameter of a group reaches a GPU. Bytes are those that cross the
  /// links in a run, as the mean of the ranks.
  struct Gather {
    std::string parameter;
    std::string group;
    /// Whether kernels read it from its owners, if the inputs have few rows.
    bool isDirect = false;
    /// Set if it is staged once they have more rows than this.
    std::optional<int64_t> mostDirectRows;
    /// With few rows. Lookups of a dynamic number of rows add to it for each.
    int64_t linkBytes = 0;
    int64_t linkBytesPerRow = 0;
    int64_t stagedLinkBytes = 0;
  };

  struct Warning {
    std::string code;
    std::string message;
  };

  /// What the heading of the HTML form calls them.
  std::string model;
  std::string policy;
  int64_t ranks = 1;
  int64_t graphBytes = 0;
  int64_t bytes = 0;
  std::vector<Parameter> parameters;
  std::vector<Unit> units;
  std::vector<Group> groups;
  /// One for each rank.
  std::vector<Share> shares;
  std::vector<Warning> warnings;
  /// Both empty for a CPU. One rank gathers nothing.
  std::string gpuTarget;
  std::vector<Gather> gathers;
  std::vector<Reduction> reductions = {};
  /// Both empty for a CPU.
  std::string scaleLayout = {};
  std::vector<Scales> scales = {};
  /// The sites that `math` selects.
  std::vector<Site> fp32Math = {};
};

/// Starts a report from the IR of `diecast-apply-policy`.
mlir::FailureOr<Report> readDecisions(mlir::ModuleOp module);

/// Completes it from the IR that `diecast-fuse` then makes of that.
void readFusion(mlir::ModuleOp module, Report &report);

/// Then, if `target` is a GPU, adds its scale layouts and what the cost model
/// predicts.
void readGathers(mlir::ModuleOp module, llvm::StringRef target, Report &report);

/// Measures each parameter's damage in a checkpoint, a stretch at a time.
/// Returns the warnings about it. `constants` are as an Artifact's, and are all
/// that is measured if `path` is empty. Throws Error.
std::vector<Report::Warning>
readWeights(const std::string &path, std::vector<Report::Parameter> &parameters,
            std::string_view constants = {});

void printText(const Report &report, llvm::raw_ostream &out);
void printJSON(const Report &report, llvm::raw_ostream &out);
/// One page, which needs no other file and runs no script.
void printHTML(const Report &report, llvm::raw_ostream &out);

} // namespace diecast

#endif // DIECAST_REPORT_REPORT_H
