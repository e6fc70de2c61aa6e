// The last steps of a lowering that hands its functions to another compiler.

#include "ToLinalg/Leave.h"

#include "FloatBits.h"
#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "diecast/Dialect/Transforms/Import/Picks.h"

using namespace mlir;
using namespace diecast;

void diecast::restoreName(func::FuncOp entry, const Parameter &parameter) {
  entry.setArgAttr(parameter.argument.getArgNumber(),
                   parameter.isBuffer ? annotation::buffer : annotation::param,
                   ParamOp(parameter.op).getTensorName());
}

void diecast::leaveEntry(func::FuncOp entry) {
  expandPicks(entry);
  updateSignature(entry);
  convertElementwiseToGenerics(entry);
  expandRoundOps(entry);
  simplifyDimsAndEraseDead(entry);
  entry->removeAttr(annotation::stage);
  entry->removeAttr(annotation::ranks);
}

void diecast::leaveModule(ModuleOp module, ArrayRef<func::FuncOp> lowered) {
  if (!getEntries(module).empty())
    return;
  for (ParamOp op : llvm::make_early_inc_range(module.getOps<ParamOp>()))
    op.erase();
  module->removeAttr(annotation::units);
  module->removeAttr(annotation::warnings);
  // A function that is lowered later needs the policy too.
  if (llvm::all_of(module.getOps<func::FuncOp>(), [&](func::FuncOp function) {
        return !function.isPublic() || llvm::is_contained(lowered, function);
      }))
    module->removeAttr(annotation::policy);
}
