// Describes the IR to the policy, and records its decisions in the IR.

#include "diecast/Dialect/Transforms/Passes.h"

#include "diecast/Dialect/Analysis/Backward.h"
#include "diecast/Dialect/Analysis/Choices.h"
#include "diecast/Dialect/Analysis/IndirectWeights.h"
#include "diecast/Dialect/Analysis/Program.h"
#include "diecast/Dialect/Analysis/Uses.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "diecast/Policy/Resolve.h"

using namespace mlir;
using namespace diecast;

namespace diecast {
#define GEN_PASS_DEF_APPLYPOLICYPASS
#include "diecast/Dialect/Transforms/Passes.h.inc"
} // namespace diecast

static std::vector<std::string> toStrings(Attribute list) {
  std::vector<std::string> strings;
  if (list)
    for (StringRef text : cast<ArrayAttr>(list).getAsValueRange<StringAttr>())
      strings.push_back(text.str());
  return strings;
}

static policy::Model::Site getSite(Operation *op) {
  auto scope = cast_if_present<StringAttr>(getInherited(op, annotation::scope));
  return {scope ? scope.str() : "",
          toStrings(getInherited(op, annotation::functions))};
}

static policy::Kind toPolicy(Kind kind) {
  switch (kind) {
  case Kind::Weight:
    return policy::Kind::Weight;
  case Kind::Embedding:
    return policy::Kind::Embedding;
  case Kind::Bias:
    return policy::Kind::Bias;
  case Kind::Other:
    return policy::Kind::Other;
  case Kind::Buffer:
    return policy::Kind::Buffer;
  }
  llvm_unreachable("unknown kind");
}

static void emitPolicyErrors(MLIRContext *context, llvm::Error errors) {
  llvm::handleAllErrors(
      std::move(errors), [&](const policy::PolicyError &error) {
        const policy::Place &place = error.place;
        if (place.line == 0)
          emitError(UnknownLoc::get(context), error.message());
        else
          emitError(FileLineColLoc::get(context, place.file, place.line,
                                        place.column),
                    error.text);
      });
}

namespace {

/// The policy's view of a function, with the IR behind each of its entries.
class Binding {
public:
  Binding(func::FuncOp entry, std::vector<Parameter> parameters)
      : entry(entry), module(entry->getParentOfType<ModuleOp>()),
        builder(entry), parameters(std::move(parameters)), phases(entry),
        attentions(findAttentions(entry, phases)),
        backward(pairBackward(entry, phases, attentions)) {
    if (auto table = module->getAttrOfType<DictionaryAttr>(annotation::modules))
      for (NamedAttribute classes : table)
        model.classes[classes.getName().str()] = toStrings(classes.getValue());
    describeTensors();
    describeAttentions();
    describeSites();
  }

  LogicalResult apply(const policy::Policy &rules) {
    llvm::Expected<policy::Decisions> decisions = resolve(rules, model);
    if (!decisions) {
      emitPolicyErrors(module.getContext(), decisions.takeError());
      return failure();
    }
    recordTensors(*decisions);
    recordUses(*decisions);
    recordOps(*decisions);
    recordBackward(*decisions);
    recordUnits(*decisions);
    dropFrozenGradients(entry, parameters);
    for (const auto &warning : decisions->warnings)
      addWarning(module, warning.code, warning.message);
    return success();
  }

private:
  void describeTensors() {
    DenseMap<Value, size_t> tensors;
    for (Parameter &parameter : parameters) {
      tensors[parameter.argument] = model.tensors.size();
      auto saved = entry.getArgAttrOfType<StringAttr>(
          parameter.argument.getArgNumber(), annotation::format);
      model.tensors.push_back(
          {parameter.names, *getDType(parameter.argument.getType()),
           parameter.isBuffer,
           saved ? Format::parse(saved.getValue()) : std::nullopt});
    }
    DenseSet<Operation *> indirect = findIndirectWeights(entry);
    for (UseOp use : entry.getOps<UseOp>()) {
      if (!tensors.contains(use.getSource()) || backward.uses.contains(use))
        continue;
      positions[use.getId()] = uses.size();
      uses.push_back(use);
      model.uses.push_back(
          {tensors[use.getSource()], toPolicy(use.getKind()),
           getSite(getConsumer(use).getOwner()), *getDType(use.getCompute()),
           *getDType(use.getOutput()), std::nullopt, indirect.contains(use)});
    }
    for (auto [use, described] : llvm::zip(uses, model.uses))
      if (use.getWeight())
        described.weight = positions.lookup(*use.getWeight());
    for (auto [index, tensor] : llvm::enumerate(model.tensors))
      if (parameters[index].argument.use_empty())
        model.uses.push_back(
            {index,
             tensor.isBuffer ? policy::Kind::Buffer : policy::Kind::Other,
             {},
             tensor.type,
             tensor.type,
             std::nullopt});
  }

  void describeAttentions() {
    for (Attention &attention : attentions) {
      model.attentions.push_back({getSite(attention.contractions.back()), {}});
      for (UseOp projection : attention.projections)
        model.attentions.back().projections.push_back(
            positions.lookup(projection.getId()));
    }
  }

  void describeSites() {
    DenseMap<std::pair<Attribute, Attribute>, size_t> known;
    entry.front().walk<WalkOrder::PreOrder>([&](Operation *op) {
      auto [site, isNew] =
          known.try_emplace({getInherited(op, annotation::scope),
                             getInherited(op, annotation::functions)},
                            model.sites.size());
      if (isNew)
        model.sites.push_back(getSite(op));
      sites.emplace_back(op, site->second);
      // The body of a linalg op is part of that op.
      return isa<linalg::LinalgOp>(op) ? WalkResult::skip()
                                       : WalkResult::advance();
    });
  }

  TypeAttr getTypeAttr(DType type) {
    return TypeAttr::get(getFloatType(module.getContext(), type));
  }

  void recordChoices(ParamOp op, UseOp use,
                     const policy::Decisions::Choices &choices) {
    NamedAttrList places;
    for (const auto &[key, place] : choices)
      places.append(key, builder.getStringAttr(Twine(place.file) + ":" +
                                               Twine(place.line)));
    if (!places.empty())
      op->setAttr(getChoicesName(use), places.getDictionary(op.getContext()));
  }

  void recordTensors(const policy::Decisions &decisions) {
    auto getFormat = [&](Format format) {
      return FormatAttr::get(module.getContext(), format);
    };
    for (auto [parameter, tensor] : llvm::zip(parameters, decisions.tensors)) {
      ParamOp op = parameter.op;
      if (!hasPlainFloats(op.getType()))
        continue;
      op.setStorageAttr(getFormat(tensor.storage));
      op.setGatherAttr(getFormat(tensor.gather));
      op.setReduceAttr(getFormat({tensor.reduce}));
      op.setWireAttr(getFormat(tensor.wire));
      op.setFrozen(tensor.frozen);
      op.setFailOnOverflow(tensor.failOnOverflow);
      if (!tensor.group.empty())
        op->setAttr(annotation::group, builder.getStringAttr(tensor.group));
      if (!tensor.reshard)
        op->setAttr(annotation::staysGathered, builder.getUnitAttr());
      recordChoices(op, {}, tensor.choices);
    }
  }

  void recordUses(const policy::Decisions &decisions) {
    for (auto [op, described, use] :
         llvm::zip(uses, model.uses, decisions.uses)) {
      op.setModule(use.module);
      op.setUnit(decisions.units[use.unit].path);
      if (!hasPlainFloats(op.getType()))
        continue;
      op.setComputeAttr(getTypeAttr(use.compute));
      op.setOutputAttr(getTypeAttr(use.output));
      recordChoices(parameters[described.tensor].op, op, use.choices);
    }
  }

  void recordOps(const policy::Decisions &decisions) {
    for (auto [found, later, decided] :
         llvm::zip(attentions, backward.attentions, decisions.attentions))
      for (Operation *op :
           llvm::concat<Operation *>(found.contractions, later)) {
        if (decided.unit)
          op->setAttr(
              annotation::unit,
              builder.getStringAttr(decisions.units[*decided.unit].path));
        if (decided.compute)
          op->setAttr(annotation::compute, getTypeAttr(*decided.compute));
      }
    for (auto [op, site] : sites)
      if (decisions.fp32Math[site])
        op->setAttr(annotation::fp32Math, builder.getUnitAttr());
  }

  /// What no rule chose for a forward use stays as in the backward graph.
  void recordBackward(const policy::Decisions &decisions) {
    auto isChosen = [&](UseOp use, const char *key) {
      return decisions.uses[positions.at(use.getId())].choices.contains(key);
    };
    for (auto [use, forward] : backward.uses) {
      use.setModuleAttr(forward.getModuleAttr());
      use.setUnitAttr(forward.getUnitAttr());
      if (isChosen(forward, "compute"))
        use.setComputeAttr(forward.getComputeAttr());
      if (isChosen(forward, "compute") || isChosen(forward, "output"))
        use.setOutputAttr(forward.getOutputAttr());
      size_t position = positions.at(forward.getId());
      recordChoices(parameters[model.uses[position].tensor].op, use,
                    decisions.uses[position].choices);
    }
    for (auto [op, weight] : backward.weightGradients) {
      op->setAttr(annotation::weightGradient, builder.getUnitAttr());
      op->setAttr(annotation::unit, weight.getUnitAttr());
      if (isChosen(weight, "compute"))
        op->setAttr(annotation::compute, weight.getComputeAttr());
    }
  }

  void recordUnits(const policy::Decisions &decisions) {
    SmallVector<Attribute> units;
    for (const auto &unit : decisions.units) {
      // A module that holds only integers casts nothing.
      if (!isPlainFloat(unit.compute))
        continue;
      SmallVector<StringRef> notes(unit.notes.begin(), unit.notes.end());
      units.push_back(builder.getDictionaryAttr(
          {{"path", builder.getStringAttr(unit.path)},
           {"attention", builder.getBoolAttr(unit.attention)},
           {"compute", getTypeAttr(unit.compute)},
           {"notes", builder.getStrArrayAttr(notes)}}));
    }
    module->setAttr(annotation::units, builder.getArrayAttr(units));
  }

  func::FuncOp entry;
  ModuleOp module;
  Builder builder;
  policy::Model model;
  std::vector<Parameter> parameters;
  Phases phases;
  SmallVector<Attention> attentions;
  Backward backward;
  /// Those that rules select: all but the backward ones that follow another.
  SmallVector<UseOp> uses;
  /// The position in `uses` of each id.
  DenseMap<int64_t, size_t> positions;
  SmallVector<std::pair<Operation *, size_t>> sites;
};

struct ApplyPolicyPass : diecast::impl::ApplyPolicyPassBase<ApplyPolicyPass> {
  using Base::Base;

  llvm::Expected<policy::Policy> readPolicy() {
    if (auto own =
            getOperation()->getAttrOfType<StringAttr>(annotation::policy))
      return policy::parsePolicy(own, "<diecast.policy>");
    if (!text.empty())
      return policy::parsePolicy(text, policy.empty() ? "<policy>"
                                                      : StringRef(policy));
    return policy.empty() ? policy::Policy() : policy::loadPolicy(policy);
  }

  void runOnOperation() override {
    if (getOperation()->hasAttr(annotation::policy) &&
        !(policy.empty() && text.empty())) {
      emitError(getOperation().getLoc())
          << "expected one policy, found an option and the module's "
             "diecast.policy attribute; drop one of them";
      return signalPassFailure();
    }
    auto entries =
        enterStage(getOperation(), getArgument(), {"diecast-import"});
    if (failed(forEachEntry(entries, [&](auto entry) { return run(entry); })))
      signalPassFailure();
  }

  LogicalResult run(func::FuncOp entry) {
    auto parameters = getParameters(entry);
    if (failed(parameters) || failed(checkUses(entry)))
      return failure();
    llvm::Expected<policy::Policy> rules = readPolicy();
    if (!rules) {
      emitPolicyErrors(&getContext(), rules.takeError());
      return failure();
    }
    return Binding(entry, std::move(*parameters)).apply(*rules);
  }
};

} // namespace
