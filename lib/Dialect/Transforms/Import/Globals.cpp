// Makes parameters of the ml_program globals that entry functions load.

#include "Import/Globals.h"

#include "Import/Positions.h"
#include "diecast/Dialect/Transforms/Import/Constants.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"

using namespace mlir;
using namespace diecast;

using ml_program::GlobalOp;

static bool isLoad(Operation *op) {
  return isa<ml_program::GlobalLoadOp, ml_program::GlobalLoadConstOp>(op);
}

/// Each op that refers to a symbol, by the symbol's name. Upstream's search
/// gives up at any unknown op that has a region.
static DenseMap<StringAttr, SmallVector<Operation *>>
findReferences(ModuleOp module) {
  DenseMap<StringAttr, SmallVector<Operation *>> references;
  module.walk([&](Operation *op) {
    op->getAttrDictionary().walk([&](SymbolRefAttr symbol) {
      references[symbol.getRootReference()].push_back(op);
    });
  });
  return references;
}

/// `loads` are all those of `global` in `entry`.
static void replaceLoads(func::FuncOp entry, GlobalOp global,
                         ArrayRef<Operation *> loads) {
  auto data = dyn_cast_if_present<ElementsAttr>(global.getValueAttr());
  if (data && (data.getType() != global.getType() || !hasAllValues(data)))
    data = nullptr;
  Value value = addParameter(entry, global.getSymName(), global.getType(), data,
                             global.getLoc());
  for (Operation *load : loads) {
    load->replaceAllUsesWith(ValueRange(value));
    load->erase();
  }
  if (!data || (isStorable(value.getType()) &&
                !(hasPlainFloats(value.getType()) &&
                  staysExact(global.getSymName(), value, data))))
    return;
  OpBuilder builder(entry.getBody());
  value.replaceAllUsesWith(arith::ConstantOp::create(builder, global.getLoc(),
                                                     cast<TypedAttr>(data)));
  // Only a function without a body can refuse this.
  (void)entry.eraseArgument(entry.getNumArguments() - 1);
}

void diecast::liftGlobals(ArrayRef<func::FuncOp> entries) {
  auto module = entries.front()->getParentOfType<ModuleOp>();
  if (module.getOps<GlobalOp>().empty())
    return;
  auto references = findReferences(module);
  for (GlobalOp global :
       llvm::make_early_inc_range(module.getOps<GlobalOp>())) {
    SmallVector<Operation *> users = references.lookup(global.getSymNameAttr());
    auto type = dyn_cast<RankedTensorType>(global.getType());
    // Some front ends declare every variable mutable, and never store to it.
    bool canChange = global.getIsMutable() &&
                     !(global.isPrivate() && llvm::all_of(users, isLoad));
    if (canChange || !type || !type.hasStaticShape() || type.getEncoding() ||
        !(getDType(type) || isStorable(type)))
      continue;
    size_t numUsers = users.size();
    for (func::FuncOp entry : entries) {
      SmallVector<Operation *> loads;
      llvm::erase_if(users, [&](Operation *op) {
        if (!isLoad(op) || !seesArguments(entry, op))
          return false;
        loads.push_back(op);
        return true;
      });
      if (!loads.empty())
        replaceLoads(entry, global, loads);
    }
    if (numUsers > 0 && users.empty() && global.isPrivate())
      global.erase();
  }
}
