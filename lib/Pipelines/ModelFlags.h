// The options that every named pipeline has.

#ifndef DIECAST_PIPELINES_MODELFLAGS_H
#define DIECAST_PIPELINES_MODELFLAGS_H

#include "diecast/Pipelines/Pipelines.h"
#include "mlir/Pass/PassOptions.h"

namespace diecast {

template <typename Flags> struct ModelFlags : mlir::PassPipelineOptions<Flags> {
  mlir::detail::PassOptions::Option<std::string> policy{
      *this, "policy", llvm::cl::desc("The policy file")};
  mlir::detail::PassOptions::Option<std::string> text{
      *this, "text", llvm::cl::desc("The policy itself")};
  mlir::detail::PassOptions::Option<std::string> entry{
      *this, "entry",
      llvm::cl::desc("The functions to compile, with commas between them; "
                     "all public ones by default")};
  mlir::detail::PassOptions::Option<std::string> params{
      *this, "params",
      llvm::cl::desc("Which arguments are parameters, as in "
                     "1:fc.weight,2:fc.bias")};
  mlir::detail::PassOptions::Option<std::string> weights{
      *this, "weights",
      llvm::cl::desc("A checkpoint, which names constants and gives fp8 "
                     "tensors their formats")};

  PipelineOptions getOptions() const {
    return {.policy = policy,
            .entry = entry,
            .weights = weights,
            .policyText = text,
            .needsBuffers = false,
            .params = params};
  }
};

} // namespace diecast

#endif // DIECAST_PIPELINES_MODELFLAGS_H
