// Finds the matrices that reach a product, but are no weights to a policy.

#include "diecast/Dialect/Analysis/IndirectWeights.h"

#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/Analysis/Consumers.h"
#include "diecast/Dialect/Analysis/Contraction.h"
#include "diecast/Dialect/Analysis/Program.h"
#include "diecast/Dialect/Analysis/Uses.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace diecast;

bool diecast::isForeign(Operation *op) {
  static constexpr StringLiteral dialects[] = {"affine",  "arith",  "cf",
                                               "diecast", "linalg", "math",
                                               "scf",     "shard",  "tensor"};
  return !llvm::is_contained(dialects, op->getName().getDialectNamespace()) &&
         !op->hasTrait<OpTrait::IsTerminator>() && !getViewSource(op);
}

static bool isTensor(Value value) { return isa<TensorType>(value.getType()); }

/// The tensors that `op` reads. Beside floats, integers only choose among them.
static SmallVector<Value> getInputs(Operation *op) {
  SetVector<Value> inputs;
  for (OpOperand &operand : op->getOpOperands())
    if (!isOverwritten(operand))
      inputs.insert(operand.get());
  getUsedValuesDefinedAbove(op->getRegions(), inputs);
  SmallVector<Value> tensors = llvm::filter_to_vector(inputs, isTensor);
  SmallVector<Value> floats = llvm::filter_to_vector(tensors, [](Value value) {
    return isa<FloatType>(getElementTypeOrSelf(value));
  });
  return floats.empty() ? tensors : floats;
}

/// Whether a foreign op without tensor operands gives what the model holds, and
/// not what it receives. Such an op names a global, or is a constant.
static bool givesStoredTensor(Operation *op) {
  if (op->getNumOperands() == 1)
    if (Operation *source = op->getOperand(0).getDefiningOp())
      return isForeign(source) && givesStoredTensor(source);
  StringRef name = op->getName().stripDialect();
  return op->hasTrait<OpTrait::ConstantLike>() || name.contains("global") ||
         name.contains("const");
}

/// Whether `op` looks up embeddings. Whole matrices from a stack are weights.
static bool looksUpEmbeddings(Operation *op) {
  return op
      ->walk([](tensor::ExtractOp read) {
        return WalkResult(failure(looksUpRows(read) &&
                                  !isStack(getViewRoot(read.getTensor()))));
      })
      .wasInterrupted();
}

static bool hasMultiplication(linalg::LinalgOp op) {
  return llvm::any_of(*op.getBlock(),
                      llvm::IsaPred<arith::MulFOp, math::FmaOp>);
}

/// Whether `op` sums products, itself or with the op after it, although it is
/// no contraction. Elementwise fusion makes such ops.
static bool hidesProduct(linalg::LinalgOp op) {
  auto sums = [](OpOperand *use) {
    auto user = dyn_cast<linalg::LinalgOp>(use->getOwner());
    return user && user.getNumReductionLoops() > 0 &&
           user.getNumDpsInputs() == 1 && user.isDpsInput(use);
  };
  return hasMultiplication(op) && op->getNumResults() > 0 &&
         (op.getNumReductionLoops() > 0 ||
          llvm::any_of(findConsumers(op->getResult(0)), sums));
}

/// The loops along which an operand's values differ.
static BitVector findVaryingLoops(linalg::LinalgOp op, OpOperand *operand) {
  std::optional<StridedView> view = getLoopView(*operand);
  BitVector loops(op.getNumLoops());
  for (unsigned loop : llvm::seq(op.getNumLoops()))
    loops[loop] =
        view ? view->axes[loop].stride != 0
             : op.getMatchingIndexingMap(operand).isFunctionOfDim(loop);
  return loops;
}

namespace {

class Finder {
public:
  explicit Finder(func::FuncOp entry) : entry(entry) {
    entry.front().walk<WalkOrder::PreOrder>([&](Operation *op) {
      ops.push_back(op);
      addSources(op);
      return isa<linalg::LinalgOp>(op) ? WalkResult::skip()
                                       : WalkResult::advance();
    });
    findActivations();
    findKnownInputs();
  }

  llvm::MapVector<Value, Operation *> run(ArrayRef<Attention> attentions) {
    DenseSet<Operation *> inAttention;
    for (const Attention &attention : attentions)
      inAttention.insert_range(attention.contractions);
    for (Operation *op : ops) {
      for (Value operand : findFixedFactors(op))
        addMatrices(operand, op);
      if (isContraction(op) && !inAttention.contains(op))
        addArguments(op);
    }
    return std::move(found);
  }

private:
  void addSources(Operation *op) {
    if (auto branch = dyn_cast<RegionBranchOpInterface>(op);
        branch && !isForeign(op)) {
      RegionBranchInverseSuccessorMapping edges;
      branch.getSuccessorInputOperandMapping(edges);
      for (const auto &[value, operands] : edges)
        for (OpOperand *operand : operands)
          sources[value].push_back(operand->get());
    }
    SmallVector<Value> made(op->getResults());
    if (!isa<linalg::LinalgOp>(op))
      for (Region &region : op->getRegions())
        for (Block &block : region)
          llvm::append_range(made, block.getArguments());
    llvm::erase_if(made, [&](Value value) {
      return !isTensor(value) || sources.contains(value);
    });
    if (made.empty() || isa<UseOp>(op))
      return;
    SmallVector<Value> inputs = getInputs(op);
    for (Value value : made)
      sources[value] = inputs;
    if (looksUpEmbeddings(op) ||
        (isForeign(op) && inputs.empty() && !givesStoredTensor(op)))
      activations.insert_range(made);
  }

  void findActivations() {
    for (BlockArgument argument : entry.getArguments())
      if (!getParameterName(entry, argument.getArgNumber()))
        activations.insert(argument);
    DenseMap<Value, SmallVector<Value>> dependents;
    for (const auto &[value, inputs] : sources)
      for (Value input : inputs)
        dependents[input].push_back(value);
    for (size_t next = 0; next < activations.size(); ++next)
      activations.insert_range(dependents.lookup(activations[next]));
  }

  void findKnownInputs() {
    for (Operation *op : ops)
      if (isContraction(op) && hasFixedFactor(op))
        knownInputs.insert_range(op->getOperands().take_front(2));
    for (size_t next = 0; next < knownInputs.size(); ++next)
      if (Value value = knownInputs[next];
          !isContraction(value.getDefiningOp()))
        knownInputs.insert_range(sources.lookup(value));
  }

  bool isFixed(Value value) const {
    return isTensor(value) && !activations.contains(value);
  }

  /// What `op` may multiply an activation by, if that is no weight's use.
  SmallVector<Value> findFixedFactors(Operation *op) const {
    auto loops = dyn_cast<linalg::LinalgOp>(op);
    if (auto read = dyn_cast<tensor::ExtractOp>(op))
      return isa<LoopLikeOpInterface>(op->getParentOp()) &&
                     isFixed(read.getTensor()) &&
                     llvm::any_of(op->getUsers(),
                                  llvm::IsaPred<arith::MulFOp, math::FmaOp>)
                 ? SmallVector<Value>{read.getTensor()}
                 : SmallVector<Value>();
    if (getWeightUse(op) || !(isForeign(op) || (loops && hidesProduct(loops))))
      return {};
    SmallVector<Value> inputs = getInputs(op);
    if (loops)
      llvm::erase_if(inputs, [&](Value value) {
        return llvm::is_contained(loops.getDpsInits(), value) &&
               !llvm::is_contained(loops.getDpsInputs(), value);
      });
    SmallVector<Value> fixed =
        llvm::filter_to_vector(inputs, [&](Value v) { return isFixed(v); });
    // Its result is fixed too, and counts where it is multiplied.
    if (fixed.size() == inputs.size() &&
        llvm::any_of(op->getResults(), isTensor))
      return {};
    if (loops && !isContraction(op))
      dropElementwiseFactors(loops, fixed);
    return fixed;
  }

  /// A weight has output features, which no activation has. A table of
  /// positions that was fused into a norm has none.
  void dropElementwiseFactors(linalg::LinalgOp op,
                              SmallVector<Value> &factors) const {
    BitVector active(op.getNumLoops());
    for (OpOperand *operand : op.getDpsInputOperands())
      if (activations.contains(operand->get()))
        active |= findVaryingLoops(op, operand);
    for (OpOperand *operand : op.getDpsInputOperands())
      if (findVaryingLoops(op, operand).reset(active).none())
        llvm::erase(factors, operand->get());
  }

  /// Adds the matrices that `factor` is computed from.
  void addMatrices(Value factor, Operation *reader) {
    // What a weight has multiplied stands for an activation, as a learnt query
    // does, so behind it only parameters count.
    SetVector<std::pair<Value, unsigned>> reached;
    reached.insert({factor, false});
    for (size_t next = 0; next < reached.size(); ++next) {
      auto [value, isBehindWeight] = reached[next];
      Operation *op = value.getDefiningOp();
      SmallVector<Value> inputs = sources.lookup(value);
      for (Value input : inputs)
        reached.insert({input, isBehindWeight || getWeightUse(op)});
      if (!op || !inputs.empty() || !isFloatMatrix(value))
        continue;
      auto use = dyn_cast<UseOp>(op);
      SplatElementsAttr number;
      if (use ? use.getKind() != Kind::Weight && use.getKind() != Kind::Buffer
              : !isBehindWeight && !matchPattern(value, m_Constant(&number)) &&
                    (isa<arith::ConstantOp>(op) || isForeign(op)))
        found.insert({value, reader});
    }
  }

  /// Whether a contraction has a weight, or what is computed from one.
  bool hasFixedFactor(Operation *op) const {
    return isFixed(op->getOperand(0)) || isFixed(op->getOperand(1));
  }

  /// Of two factors that both come from inputs, one may well be a weight.
  void addArguments(Operation *op) {
    Value roots[] = {getViewRoot(op->getOperand(0)),
                     getViewRoot(op->getOperand(1))};
    if (hasFixedFactor(op) || roots[0] == roots[1])
      return;
    for (Value root : roots) {
      auto argument = dyn_cast<BlockArgument>(root);
      if (!argument || argument.getOwner() != &entry.front() ||
          !isFloatMatrix(root) ||
          !cast<ShapedType>(root.getType()).hasStaticShape() ||
          entry.getArgAttr(argument.getArgNumber(), annotation::input) ||
          entry.getArgAttr(argument.getArgNumber(), annotation::state))
        continue;
      if (!knownInputs.contains(root))
        found.insert({root, op});
    }
  }

  func::FuncOp entry;
  /// All but those in the bodies of linalg ops.
  SmallVector<Operation *> ops;
  /// What each tensor is computed from, or is passed on from by control flow.
  DenseMap<Value, SmallVector<Value>> sources;
  SetVector<Value> activations;
  /// What reaches a weight's product with no other product on the way.
  SetVector<Value> knownInputs;
  llvm::MapVector<Value, Operation *> found;
};

} // namespace

llvm::MapVector<Value, Operation *>
diecast::findIndirectWeights(func::FuncOp entry,
                             ArrayRef<Attention> attentions) {
  return Finder(entry).run(attentions);
}
