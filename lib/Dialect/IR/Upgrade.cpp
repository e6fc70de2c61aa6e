// Brings IR that an earlier release wrote to today's form.

#include "diecast/Dialect/IR/Upgrade.h"

#include "diecast/Dialect/IR/Annotations.h"
#include "diecast/Dialect/IR/Dialect.h"
#include "diecast/Dialect/IR/Interfaces.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;
using namespace diecast;

/// The discardable attributes that held decisions before version 3.
namespace retired {
constexpr StringLiteral unit = "diecast.unit";
constexpr StringLiteral compute = "diecast.compute";
constexpr StringLiteral weightGradient = "diecast.weight_gradient";
constexpr StringLiteral fp32Math = "diecast.fp32_math";
constexpr StringLiteral channels = "diecast.channels";
constexpr StringLiteral group = "diecast.group";
constexpr StringLiteral staysGathered = "diecast.stays_gathered";
/// On a parameter, followed by the id of one of its uses.
constexpr StringLiteral rulesOfUse = "rules_of_use";
} // namespace retired

bool diecast::isRetired(StringRef name) {
  using namespace retired;
  return name.starts_with(rulesOfUse) ||
         llvm::is_contained({unit, compute, weightGradient, fp32Math, channels,
                             group, staysGathered},
                            name);
}

LogicalResult diecast::verifyRetired(Operation *op, StringRef name) {
  if (auto module = op->getParentOfType<ModuleOp>();
      module && module.getOps<ParamOp>().empty() &&
      llvm::is_contained({retired::unit, retired::compute, retired::fp32Math},
                         name))
    return success();
  return op->emitError()
         << "found '" << name
         << "', which only an earlier release of Diecast reads from text; "
            "start again from the model's own IR, or convert this file with "
            "that release's 'diecast-opt --emit-bytecode'";
}

/// A parameter was no symbol, so it may have the name of a function.
static void makeParametersSymbols(ModuleOp module) {
  SmallVector<ParamOp> parameters(module.getOps<ParamOp>());
  for (ParamOp op : parameters)
    op->remove();
  SymbolTable symbols(module);
  DenseMap<StringAttr, StringAttr> renamed;
  for (ParamOp op : llvm::reverse(parameters)) {
    StringAttr name = op.getSymNameAttr();
    renamed[name] = ParamOp::chooseSymbol(name, symbols);
    op.setSymNameAttr(renamed[name]);
    module.getBody()->push_front(op);
  }
  for (auto entry : module.getOps<func::FuncOp>()) {
    if (!entry->hasAttr(annotation::stage))
      continue;
    for (unsigned index : llvm::seq(entry.getNumArguments()))
      for (StringRef kind : {annotation::param, annotation::buffer})
        if (auto name = entry.getArgAttrOfType<StringAttr>(index, kind))
          if (StringAttr symbol = renamed.lookup(name))
            entry.setArgAttr(index, kind, FlatSymbolRefAttr::get(symbol));
  }
}

/// Calls named a lowered kernel without its module, which was the last op. A
/// launch in IR that no pass had lowered needed no declaration.
static void resolveKernels(ModuleOp module) {
  SymbolTable symbols(module);
  for (func::FuncOp entry : llvm::to_vector(module.getOps<func::FuncOp>())) {
    auto stage = entry->getAttrOfType<StringAttr>(annotation::stage);
    if (Operation *last = &module.getBody()->back();
        stage && stage.getValue().starts_with("diecast-lower-to") &&
        last->hasAttr(SymbolTable::getSymbolAttrName())) {
      referToKernelsIn(last, entry);
      continue;
    }
    entry.walk([&](LaunchOp op) {
      for (auto name : op.getKernels().getAsRange<SymbolRefAttr>())
        if (!symbols.lookup(name.getRootReference())) {
          auto kernel =
              func::FuncOp::create(op.getLoc(), name.getRootReference(),
                                   FunctionType::get(op.getContext(), {}, {}));
          kernel.setPrivate();
          symbols.insert(kernel);
        }
    });
  }
}

static void makeAttributesInherent(ModuleOp module) {
  llvm::StringMap<DictionaryAttr> rules;
  for (ParamOp op : module.getOps<ParamOp>()) {
    op.setGroupAttr(op->getAttrOfType<StringAttr>(retired::group));
    op.setStaysGathered(op->hasAttr(retired::staysGathered));
    for (NamedAttribute attribute : op->getDiscardableAttrs())
      if (StringRef id = attribute.getName();
          id.consume_front(retired::rulesOfUse))
        rules[id] = dyn_cast<DictionaryAttr>(attribute.getValue());
  }
  for (auto entry : module.getOps<func::FuncOp>())
    entry.walk([&](Operation *op) {
      auto channels = op->getAttrOfType<DenseI64ArrayAttr>(retired::channels);
      if (auto cast = dyn_cast<CastOp>(op))
        cast.setChannelsAttr(channels);
      if (auto use = dyn_cast<UseOp>(op)) {
        use.setChannelsAttr(channels);
        use.setRulesAttr(rules.lookup(std::to_string(use.getId())));
      }
    });
}

/// The ops that the tensors in `values` come from, up to those that `ends`.
static SetVector<Operation *>
findProducers(ValueRange values, function_ref<bool(Operation *)> ends) {
  SetVector<Operation *> producers;
  auto visit = [&](ValueRange operands) {
    for (Value value : operands)
      if (isa<TensorType>(value.getType()) && value.getDefiningOp())
        producers.insert(value.getDefiningOp());
  };
  visit(values);
  for (size_t next = 0; next < producers.size(); ++next)
    if (!ends(producers[next]))
      producers[next]->walk([&](Operation *op) { visit(op->getOperands()); });
  return producers;
}

static bool exponentiates(Operation *root) {
  return root
      ->walk([](Operation *op) {
        return WalkResult(failure(
            llvm::is_contained({"linalg.softmax", "math.exp", "math.exp2"},
                               op->getName().getStringRef())));
      })
      .wasInterrupted();
}

/// No attribute told QK^T from attention's other products. It is the one that
/// reaches another of them through an exponential, in the forward pass.
static DenseSet<Operation *> findScores(func::FuncOp entry) {
  SmallVector<Value> outputs;
  for (OpOperand &result : entry.front().back().getOpOperands())
    if (!entry.getResultAttr(result.getOperandNumber(), annotation::grad))
      outputs.push_back(result.get());
  auto isProduct = [](Operation *op) {
    return !!UnitOp::getContractionType(op);
  };
  DenseSet<Operation *> scores;
  for (Operation *op :
       findProducers(outputs, [](Operation *) { return false; }))
    op->walk([&](Operation *second) {
      if (!second->hasAttr(retired::unit))
        return;
      for (Operation *source : findProducers(second->getOperands(), isProduct))
        if (exponentiates(source))
          scores.insert_range(findProducers(source->getResults(), isProduct));
    });
  return scores;
}

/// A terminator gets no mark, so the views of a parameter that it reads stay in
/// `math` only if it is.
static void passOnToViews(UseOp use) {
  SmallVector<Operation *> views;
  for (Operation *op = use; op->hasOneUse();) {
    op = *op->user_begin();
    if (auto view = dyn_cast<ViewOpInterface>(op); view && view.isView()) {
      views.push_back(op);
      continue;
    }
    if (op->hasTrait<OpTrait::IsTerminator>() &&
        !op->hasAttr(retired::fp32Math))
      for (Operation *view : views)
        view->removeAttr(retired::fp32Math);
    break;
  }
}

static void moveDecisionsIntoMarks(func::FuncOp entry) {
  entry.walk(passOnToViews);
  DenseSet<Operation *> scores = findScores(entry);
  entry.walk([&](Operation *op) {
    if (!MarkOp::isNeededFor(op))
      return;
    MarkOp::Properties mark;
    mark.unit = op->getAttrOfType<StringAttr>(retired::unit);
    mark.compute = op->getAttrOfType<TypeAttr>(retired::compute);
    mark.fp32_math = op->getAttrOfType<UnitAttr>(retired::fp32Math);
    Role role = scores.contains(op) ? Role::Scores : Role::Attention;
    if (op->hasAttr(retired::weightGradient))
      role = Role::WeightGradient;
    if (mark.unit)
      mark.role = RoleAttr::get(op->getContext(), role);
    MarkOp::placeAfter(op, mark);
  });
}

static void removeRetired(Operation *op) {
  for (NamedAttribute attribute : op->getDiscardableAttrDictionary())
    if (isRetired(attribute.getName()))
      op->removeAttr(attribute.getName());
}

static void upgradeDecisions(Operation *root) {
  root->walk([](func::FuncOp entry) {
    auto stage = entry->getAttrOfType<StringAttr>(annotation::stage);
    if (stage && stage == "diecast-apply-policy" &&
        entry.getBody().hasOneBlock() && !entry.front().empty())
      moveDecisionsIntoMarks(entry);
  });
  // A unit could hold contractions of several dtypes. Its ops have their
  // roundings already, and the next pass would dissolve it anyway.
  root->walk([](UnitOp unit) {
    if (unit.getRegion().hasOneBlock() &&
        unit.getBody()->mightHaveTerminator() &&
        unit.getBody()->back().getNumOperands() == unit.getNumResults() &&
        unit.findMismatch())
      unit.dissolve();
  });
  root->walk(removeRetired);
}

void diecast::upgradeUnversioned(func::FuncOp entry) {
  auto hasRetired = [](NamedAttribute attribute) {
    return isRetired(attribute.getName());
  };
  WalkResult search = entry.walk([&](Operation *op) {
    return WalkResult(
        failure(llvm::any_of(op->getDiscardableAttrs(), hasRetired)));
  });
  if (!search.wasInterrupted())
    return;
  moveDecisionsIntoMarks(entry);
  entry.walk(removeRetired);
}

void diecast::upgradeToVersion3(Operation *root) {
  // Only the bias of a fused GEMM was optional.
  root->walk([](FusedGemmOp op) {
    auto &sizes = op.getProperties().operandSegmentSizes;
    if (sizes[0] == 0)
      sizes = {1, 1, 0, op->getNumOperands() == 4, 1};
  });
  root->walk([](ModuleOp module) {
    makeParametersSymbols(module);
    resolveKernels(module);
    makeAttributesInherent(module);
  });
  upgradeDecisions(root);
}
