// Writes a policy's decisions into the IR.

#include "Policy/Description.h"

#include "diecast/Dialect/Analysis/Marks.h"
#include "diecast/Dialect/Analysis/Uses.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "diecast/Dialect/IR/Annotations.h"

using namespace mlir;
using namespace diecast;

/// The key and value of each field that a policy sets for a whole tensor.
static SmallVector<std::pair<StringRef, std::string>> listFields(ParamOp op) {
  return {{"storage", op.getStorageAttr().getValue().getName()},
          {"gather", op.getGatherAttr().getValue().getName()},
          {"reduce", op.getReduceAttr().getValue().getName()},
          {"wire", op.getWireAttr().getValue().getName()},
          {"frozen", op.getFrozen() ? "true" : "false"},
          {"overflow", op.getFailOnOverflow() ? "error" : "saturate"},
          {"group", op.getGroup().value_or("{block}").str()},
          {"reshard", op.getStaysGathered() ? "false" : "true"}};
}

/// The values that the dictionaries in the module's list `name` have for `key`.
static DenseSet<Attribute> collect(ModuleOp module, StringRef name,
                                   StringRef key) {
  DenseSet<Attribute> values;
  if (auto list = module->getAttrOfType<ArrayAttr>(name))
    for (auto item : list.getAsRange<DictionaryAttr>())
      values.insert(item.get(key));
  return values;
}

/// A terminator gives no value to mark. The views of a parameter that it reads
/// stand for it, and so stay in `math` only if it is.
static void passOnToViews(func::FuncOp entry, OpDecisions &ops) {
  for (UseOp use : entry.getOps<UseOp>()) {
    OpOperand &read = getConsumer(use);
    if (read.getOwner()->hasTrait<OpTrait::IsTerminator>() &&
        !ops.lookup(read.getOwner()).fp32Math)
      for (Operation *view : getViewChain(read.get()))
        ops[view].fp32Math = false;
  }
}

namespace {

class Recorder {
public:
  Recorder(ModuleOp module, const Description &description,
           const policy::Decisions &decisions)
      : module(module), builder(module), description(description),
        decisions(decisions) {}

  LogicalResult run() {
    for (auto [op, tensor] : llvm::zip(description.tensors, decisions.tensors))
      if (failed(recordTensor(op, tensor)))
        return failure();
    for (auto [op, use] : llvm::zip(description.uses, decisions.uses))
      recordUse(op, use);
    ArrayRef attentions = decisions.attentions;
    for (const Description::Entry &entry : description.entries) {
      OpDecisions ops;
      for (auto [op, site] : entry.sites)
        if (decisions.fp32Math[site])
          ops[op].fp32Math = true;
      passOnToViews(entry.function, ops);
      recordAttentions(entry, attentions, ops);
      attentions = attentions.drop_front(entry.attentions.size());
      recordBackward(entry.backward, ops);
      dropFrozenGradients(entry.function, entry.parameters);
      placeMarks(entry.function, ops);
    }
    recordUnits();
    DenseSet<Attribute> said = collect(module, annotation::warnings, "message");
    for (const auto &warning : decisions.warnings)
      if (said.insert(builder.getStringAttr(warning.message)).second)
        addWarning(module, warning.code, warning.message);
    return success();
  }

private:
  Type getType(DType type) { return getFloatType(module.getContext(), type); }

  /// Null if no rule chose anything.
  DictionaryAttr getRules(const policy::Decisions::Choices &choices) {
    NamedAttrList places;
    for (const auto &[key, place] : choices)
      places.append(key, builder.getStringAttr(Twine(place.file) + ":" +
                                               Twine(place.line)));
    return places.empty() ? nullptr : places.getDictionary(module.getContext());
  }

  LogicalResult recordTensor(ParamOp op,
                             const policy::Decisions::Tensor &tensor) {
    if (!hasPlainFloats(op.getType()))
      return success();
    SmallVector<std::pair<StringRef, std::string>> earlier;
    if (op.getStorage())
      earlier = listFields(op);
    auto getFormat = [&](Format format) {
      return FormatAttr::get(module.getContext(), format);
    };
    op.setStorageAttr(getFormat(tensor.storage));
    op.setGatherAttr(getFormat(tensor.gather));
    op.setReduceAttr(getFormat({tensor.reduce}));
    op.setWireAttr(getFormat(tensor.wire));
    op.setFrozen(tensor.frozen);
    op.setFailOnOverflow(tensor.failOnOverflow);
    op.setGroupAttr(tensor.group.empty() ? nullptr
                                         : builder.getStringAttr(tensor.group));
    op.setStaysGathered(!tensor.reshard);
    op.setRulesAttr(getRules(tensor.choices));
    if (earlier.empty())
      return success();
    for (auto [before, now] : llvm::zip(earlier, listFields(op)))
      if (before != now)
        return emitError(op.getLoc())
               << "this policy gives '" << op.getTensorName().getValue()
               << "' '" << now.first << ": " << now.second
               << "', but an entry function that shares it already has '"
               << before.first << ": " << before.second
               << "'; set that in this policy too, or import both functions "
                  "before diecast-apply-policy";
    return success();
  }

  void recordUse(UseOp op, const policy::Decisions::Use &use) {
    op.setModule(use.module);
    op.setUnit(decisions.units[use.unit].path);
    if (!hasPlainFloats(op.getType()))
      return;
    op.setCompute(getType(use.compute));
    op.setOutput(getType(use.output));
    op.setRulesAttr(getRules(use.choices));
  }

  void recordAttentions(const Description::Entry &entry,
                        ArrayRef<policy::Decisions::Attention> attentions,
                        OpDecisions &ops) {
    for (auto [found, later, decided] :
         llvm::zip(entry.attentions, entry.backward.attentions, attentions)) {
      if (!decided.unit)
        continue;
      for (Operation *op :
           llvm::concat<Operation *const>(found.contractions, later)) {
        OpDecision &decision = ops[op];
        decision.role = Role::Attention;
        decision.unit =
            builder.getStringAttr(decisions.units[*decided.unit].path);
        if (decided.compute)
          decision.compute = getType(*decided.compute);
      }
    }
    for (const Attention &found : entry.attentions)
      for (Operation *op : found.scores)
        if (OpDecision &decision = ops[op]; decision.role)
          decision.role = Role::Scores;
  }

  /// What no rule chose for a forward use stays as in the backward graph.
  void recordBackward(const Backward &backward, OpDecisions &ops) {
    auto getChoices = [&](UseOp use) {
      return decisions.uses[description.usePositions.at(use)].choices;
    };
    for (auto [use, forward] : backward.uses) {
      policy::Decisions::Choices choices = getChoices(forward);
      use.setModuleAttr(forward.getModuleAttr());
      use.setUnitAttr(forward.getUnitAttr());
      use.setRulesAttr(getRules(choices));
      if (choices.contains("compute"))
        use.setComputeAttr(forward.getComputeAttr());
      if (choices.contains("compute") || choices.contains("output"))
        use.setOutputAttr(forward.getOutputAttr());
    }
    for (auto [op, weight] : backward.weightGradients) {
      OpDecision &decision = ops[op];
      decision.role = Role::WeightGradient;
      decision.unit = weight.getUnitAttr();
      if (getChoices(weight).contains("compute"))
        decision.compute = weight.getCompute();
    }
    // A value that is computed again must be rounded as it was the first time.
    for (auto [op, original] : backward.repeats) {
      if (auto use = dyn_cast<UseOp>(op)) {
        use.setComputeAttr(cast<UseOp>(original).getComputeAttr());
        use.setOutputAttr(cast<UseOp>(original).getOutputAttr());
      } else {
        OpDecision decision = ops.lookup(original);
        ops[op] = decision;
      }
    }
  }

  /// Adds to the list that an earlier run may have left.
  void recordUnits() {
    SmallVector<Attribute> units;
    if (auto earlier = module->getAttrOfType<ArrayAttr>(annotation::units))
      llvm::append_range(units, earlier);
    DenseSet<Attribute> listed = collect(module, annotation::units, "path");
    for (const auto &unit : decisions.units) {
      StringAttr path = builder.getStringAttr(unit.path);
      // A module that holds only integers casts nothing.
      if (!isPlainFloat(unit.compute) || listed.contains(path))
        continue;
      SmallVector<StringRef> notes(unit.notes.begin(), unit.notes.end());
      units.push_back(builder.getDictionaryAttr(
          {{"path", path},
           {"attention", builder.getBoolAttr(unit.attention)},
           {"compute", TypeAttr::get(getType(unit.compute))},
           {"notes", builder.getStrArrayAttr(notes)}}));
    }
    module->setAttr(annotation::units, builder.getArrayAttr(units));
  }

  ModuleOp module;
  Builder builder;
  const Description &description;
  const policy::Decisions &decisions;
};

} // namespace

LogicalResult diecast::record(ModuleOp module, const Description &description,
                              const policy::Decisions &decisions) {
  return Recorder(module, description, decisions).run();
}
