// The named pipelines, and what a tool must register to run them.

#ifndef DIECAST_PIPELINES_PIPELINES_H
#define DIECAST_PIPELINES_PIPELINES_H

#include "mlir/Pass/PassManager.h"

namespace diecast {

struct PipelineOptions {
  /// A policy file. Without one, every dtype stays as in the graph.
  std::string policy;
  /// The functions to compile, with commas between them. The default is all
  /// that are public. An artifact is of one.
  std::string entry;
  /// Empty means what the IR is lowered for, or else `cpu`.
  std::string target = {};
  int64_t ranks = 1;
  /// False leaves each weight's cast apart from its contraction.
  bool fuse = true;
  /// A checkpoint to compare the parameters with, if not empty. A tensor that
  /// it holds in fp8 is stored so, unless a rule says otherwise.
  std::string weights;
  /// For a GPU, also makes a cubin if `ptxas` can be found.
  bool assemble = false;
  /// The policy itself, if not empty. `policy` then only names it in messages,
  /// and tells where `extends` looks.
  std::string policyText = {};
  /// A folder in which `compile` keeps artifacts and looks for them, if not
  /// empty. Several processes may share it.
  std::string cache = {};
  /// False lets `weights` lack buffers, for a caller that will not run the
  /// model.
  bool needsBuffers = true;
  /// Names for arguments that are parameters, as `diecast-import` takes them.
  std::string params = {};
};

/// Why this version cannot compile for `target`, or else an empty string.
std::string checkTarget(llvm::StringRef target);

/// Whether `target` is one whose scale layouts a report can show, but for which
/// there are no kernels.
bool isReportOnly(llvm::StringRef target);

/// Imports a model and applies the policy.
void buildDecisionPipeline(mlir::OpPassManager &passes,
                           const PipelineOptions &options);

/// Casts, shards and fuses a model whose dtypes are decided.
void buildFusionPipeline(mlir::OpPassManager &passes,
                         const PipelineOptions &options);

/// Merges the steps of a schedule, and lowers them for a checked target.
void buildLoweringPipeline(mlir::OpPassManager &passes,
                           const PipelineOptions &options);

/// From a model whose dtypes are decided to kernels for a checked target.
void buildKernelPipeline(mlir::OpPassManager &passes,
                         const PipelineOptions &options);

/// Every pass, from a front end's IR to kernels for a checked target.
void buildPipeline(mlir::OpPassManager &passes, const PipelineOptions &options);

/// From a front end's IR to upstream dialects, unfused and unsharded.
void buildUpstreamPipeline(mlir::OpPassManager &passes,
                           const PipelineOptions &options);

/// Adds Diecast's dialect, and all of upstream's with their interfaces and
/// their translations to LLVM IR.
void registerDialects(mlir::DialectRegistry &registry);

/// Gives Diecast's passes and pipelines their command-line names.
void registerPasses();

} // namespace diecast

#endif // DIECAST_PIPELINES_PIPELINES_H
