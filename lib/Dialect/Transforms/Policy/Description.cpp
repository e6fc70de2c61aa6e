// Describes entry functions to a policy, as one model.

#include "Policy/Description.h"

#include "Policy/Misses.h"
#include "diecast/Dialect/Analysis/Marks.h"
#include "diecast/Dialect/Analysis/Uses.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "diecast/Dialect/Transforms/Import/Fp8Parameters.h"

using namespace mlir;
using namespace diecast;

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

/// The one position along the first axis of a stack that `use` reads, if any.
static std::optional<int64_t> findLayer(UseOp use) {
  auto stack = cast<ShapedType>(use.getType());
  std::optional<StridedView> view = getStridedView(getConsumer(use).get());
  if (!view || stack.getRank() < 3 || stack.getDimSize(0) == 1)
    return std::nullopt;
  int64_t layerSize = stack.getNumElements() / stack.getDimSize(0);
  int64_t last = view->offset;
  for (StridedView::Axis axis : view->axes)
    if (axis.stride != 0)
      last += (axis.size - 1) * axis.stride;
  return last / layerSize == view->offset / layerSize
             ? std::optional(last / layerSize)
             : std::nullopt;
}

namespace {

class Describer : Description {
public:
  FailureOr<Description> run(ModuleOp module,
                             ArrayRef<func::FuncOp> functions) {
    if (auto table = module->getAttrOfType<DictionaryAttr>(annotation::modules))
      for (NamedAttribute classes : table)
        model.classes[classes.getName().str()] = toStrings(classes.getValue());
    for (func::FuncOp function : functions)
      if (failed(describeEntry(function)))
        return failure();
    for (auto [index, tensor] : llvm::enumerate(model.tensors))
      if (!readTensors.contains(index))
        model.uses.push_back(
            {index,
             tensor.isBuffer ? policy::Kind::Buffer : policy::Kind::Other,
             {},
             tensor.type,
             tensor.type,
             std::nullopt});
    return Description(std::move(*this));
  }

private:
  LogicalResult describeEntry(func::FuncOp function) {
    auto parameters = getParameters(function);
    if (failed(parameters) || failed(takeMarks(function)) ||
        failed(checkUses(function)))
      return failure();
    Phases phases(function);
    SmallVector<Attention> attentions = findAttentions(function, phases);
    Backward backward = pairBackward(function, phases, attentions);
    entries.push_back({function,
                       std::move(*parameters),
                       std::move(attentions),
                       std::move(backward),
                       {}});
    describeUses(entries.back());
    describeMisses(entries.back());
    describeAttentions(entries.back());
    describeSites(entries.back());
    return success();
  }

  /// Returns its position in the model, which an earlier entry may have given.
  size_t describeTensor(func::FuncOp function, const Parameter &parameter) {
    auto [found, isNew] =
        tensorPositions.try_emplace(parameter.op, tensors.size());
    if (isNew) {
      tensors.push_back(parameter.op);
      model.tensors.push_back({{},
                               *getDType(parameter.argument.getType()),
                               parameter.isBuffer,
                               std::nullopt});
    }
    policy::Model::Tensor &tensor = model.tensors[found->second];
    for (const std::string &name : parameter.names)
      if (!llvm::is_contained(tensor.names, name))
        tensor.names.push_back(name);
    if (auto saved = function.getArgAttrOfType<StringAttr>(
            parameter.argument.getArgNumber(), annotation::format))
      tensor.checkpoint = Format::parse(saved.getValue());
    if (auto typed =
            getTypedFormat(function, parameter.argument.getArgNumber())) {
      tensor.checkpoint = typed;
      tensor.isTyped = true;
    }
    if (!parameter.argument.use_empty())
      readTensors.insert(found->second);
    return found->second;
  }

  void describeUses(Entry &entry) {
    DenseMap<Value, size_t> tensorOf;
    Gradients gradients = getGradients(entry.function);
    for (const Parameter &parameter : entry.parameters) {
      size_t tensor = describeTensor(entry.function, parameter);
      tensorOf[parameter.argument] = tensor;
      model.tensors[tensor].hasGradient |=
          gradients.contains(ParamOp(parameter.op).getTensorName());
    }
    DenseMap<int64_t, size_t> positionOfId;
    size_t first = uses.size();
    for (UseOp use : entry.function.getOps<UseOp>()) {
      if (!tensorOf.contains(use.getSource()) ||
          entry.backward.uses.contains(use))
        continue;
      positionOfId[use.getId()] = uses.size();
      usePositions[use] = uses.size();
      uses.push_back(use);
      model.uses.push_back({tensorOf[use.getSource()], toPolicy(use.getKind()),
                            getSite(getConsumer(use).getOwner()),
                            *getDType(use.getCompute()),
                            *getDType(use.getOutput()), std::nullopt,
                            /*isIndirectWeight=*/false, entries.size() - 1});
      model.uses.back().layer = findLayer(use);
    }
    for (size_t position : llvm::seq(first, uses.size()))
      if (std::optional<uint64_t> weight = uses[position].getWeight())
        model.uses[position].weight = positionOfId.lookup(*weight);
  }

  void describeMisses(const Entry &entry) {
    for (auto [matrix, reader] :
         findIndirectWeights(entry.function, entry.attentions)) {
      if (auto use = matrix.getDefiningOp<UseOp>()) {
        if (auto found = usePositions.find(use); found != usePositions.end()) {
          model.uses[found->second].isIndirectWeight = true;
          model.missReasons[found->second] = explainMissedUse(reader);
        }
      } else if (auto stray = describeStray(entry.function, matrix, reader)) {
        model.strays.push_back(std::move(*stray));
      }
    }
  }

  void describeAttentions(const Entry &entry) {
    for (const Attention &attention : entry.attentions) {
      model.attentions.push_back({getSite(attention.contractions.back()), {}});
      for (UseOp projection : attention.projections)
        model.attentions.back().projections.push_back(
            usePositions.lookup(projection));
    }
  }

  void describeSites(Entry &entry) {
    entry.function.front().walk<WalkOrder::PreOrder>([&](Operation *op) {
      auto [site, isNew] =
          sitePositions.try_emplace({getInherited(op, annotation::scope),
                                     getInherited(op, annotation::functions)},
                                    model.sites.size());
      if (isNew)
        model.sites.push_back(getSite(op));
      entry.sites.emplace_back(op, site->second);
      // The body of a linalg op is part of that op.
      return isa<linalg::LinalgOp>(op) ? WalkResult::skip()
                                       : WalkResult::advance();
    });
  }

  DenseMap<ParamOp, size_t> tensorPositions;
  DenseSet<size_t> readTensors;
  DenseMap<std::pair<Attribute, Attribute>, size_t> sitePositions;
};

} // namespace

FailureOr<Description> diecast::describe(ModuleOp module,
                                         ArrayRef<func::FuncOp> entries) {
  return Describer().run(module, entries);
}
