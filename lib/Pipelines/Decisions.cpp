// The passes that find a model's parameters and decide its dtypes.

#include "diecast/Pipelines/Pipelines.h"

#include "ReadCheckpoint.h"
#include "diecast/Dialect/Transforms/Passes.h"

using namespace mlir;

void diecast::buildDecisionPipeline(OpPassManager &passes,
                                    const PipelineOptions &options) {
  passes.addPass(
      createImportPass({options.entry, options.params, options.weights}));
  if (!options.weights.empty())
    passes.addPass(
        createReadCheckpointPass(options.weights, options.needsBuffers));
  passes.addPass(createApplyPolicyPass({options.policy, options.policyText}));
}
