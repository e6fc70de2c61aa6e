// Makes one kernel of a norm, and of neighbouring loop nests.

#include "Schedule/EntryPass.h"

#include "diecast/Dialect/Analysis/Flatten.h"
#include "diecast/Dialect/Analysis/Gradients.h"
#include "diecast/Dialect/Analysis/KernelSymbols.h"
#include "diecast/Dialect/Analysis/Nests.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "diecast/Support/GradientNames.h"
#include "mlir/Analysis/TopologicalSortUtils.h"

#include <map>

using namespace mlir;
using namespace diecast;

namespace diecast {
#define GEN_PASS_DEF_MERGEDISPATCHESPASS
#include "diecast/Dialect/Transforms/Passes.h.inc"
} // namespace diecast

/// A shorter row would leave most of a GPU's warp idle. A longer one is worth
/// more than the one block, or the one thread of a CPU, that a row gets.
constexpr int64_t shortestRow = 32;
constexpr int64_t longestRow = 16384;
/// Longer kernels are seldom shared by layers, and take longer to compile.
constexpr size_t mostRowNests = 8;
constexpr size_t mostNeighbours = 4;

/// Whether `op` sums each row, or finds its largest or least, with its operands
/// in row-major order.
static bool reducesRows(linalg::LinalgOp op, unsigned rowLoops) {
  if (op.getNumDpsInits() != 1 ||
      op.getRank(op.getDpsInitOperand(0)) != rowLoops)
    return false;
  BlockArgument total = op.getRegionOutputArgs()[0];
  Operation *step = op.getBlock()->back().getOperand(0).getDefiningOp();
  if (!isa_and_present<arith::AddFOp, arith::MaximumFOp, arith::MinimumFOp,
                       arith::MaxNumFOp, arith::MinNumFOp>(step) ||
      total.getType().getIntOrFloatBitWidth() < 32 || !total.hasOneUse() ||
      *total.user_begin() != step)
    return false;
  return llvm::all_of(op.getIndexingMapsArray(), [](AffineMap map) {
    return map.isProjectedPermutation() &&
           llvm::is_sorted(llvm::map_to_vector(
               llvm::seq(map.getNumResults()),
               [&](unsigned axis) { return map.getDimPosition(axis); }));
  });
}

static bool isRowKernel(const Nests &nests) {
  bool reduces = false;
  for (Nest nest : nests.all) {
    SmallVector<int64_t> loops = nest.root.getStaticLoopRanges();
    ArrayRef<int64_t> row = ArrayRef(loops).drop_front(nests.rowLoops);
    if (ShapedType::isDynamicShape(row) || llvm::product_of(row) > longestRow)
      return false;
    if (nest.root.isAllParallelLoops())
      continue;
    if (llvm::product_of(row) < shortestRow ||
        !reducesRows(nest.root, nests.rowLoops))
      return false;
    reduces = true;
  }
  return reduces && nests.all.size() <= mostRowNests;
}

static bool isWorthMerging(func::FuncOp kernel) {
  std::optional<Nests> nests = findNests(kernel);
  if (!nests)
    return false;
  if (nests->rowLoops)
    return isRowKernel(*nests);
  return nests->all.size() <= mostNeighbours &&
         llvm::all_of(nests->all,
                      [](Nest nest) { return nest.root.isAllParallelLoops(); });
}

/// Adds the ops that must move behind `point` if `op` does. Only reshapes and
/// updates may.
static bool findFollowers(Operation *op, Operation *point,
                          SetVector<Operation *> &followers) {
  return llvm::all_of(op->getUsers(), [&](Operation *nested) {
    Operation *user = point->getBlock()->findAncestorOpInBlock(*nested);
    if (user == point)
      return !followers.contains(op);
    return point->isBeforeInBlock(user) ||
           ((isReshape(user) || isa<UpdateOp>(user)) &&
            (!followers.insert(user) || findFollowers(user, point, followers)));
  });
}

/// A state that is read after its update cannot be updated in place.
static bool wouldPassUpdate(DispatchOp op, Operation *point) {
  return llvm::any_of(op.getInputs(), [&](Value input) {
    return llvm::any_of(skipReshapes(input).getUsers(), [&](Operation *user) {
      return isa<UpdateOp>(user) && op->isBeforeInBlock(user) &&
             user->isBeforeInBlock(point);
    });
  });
}

namespace {

/// The operands of two dispatches as one, of which the second may read results
/// of the first.
struct Union {
  Union(DispatchOp first, DispatchOp second) {
    SetVector<Value> tensors, numbers;
    for (DispatchOp op : {first, second}) {
      for (Value input : op.getInputs())
        if (input.getDefiningOp() != first)
          tensors.insert(input);
      llvm::append_range(inits, op.getInits());
      numbers.insert_range(op.getSizes());
    }
    inputs = tensors.takeVector();
    sizes = numbers.takeVector();

    size_t nextInit = inputs.size(), firstSize = nextInit + inits.size();
    for (DispatchOp op : {first, second}) {
      for (Value input : op.getInputs())
        sources.push_back(input.getDefiningOp() == first
                              ? firstSize + sizes.size() +
                                    cast<OpResult>(input).getResultNumber()
                              : llvm::find(inputs, input) - inputs.begin());
      llvm::append_range(sources,
                         llvm::seq(nextInit, nextInit + op.getNumResults()));
      nextInit += op.getNumResults();
      for (Value size : op.getSizes())
        sources.push_back(firstSize +
                          (llvm::find(sizes, size) - sizes.begin()));
    }
  }

  OwningOpRef<func::FuncOp> createKernel(func::FuncOp first,
                                         func::FuncOp second) const {
    SmallVector<Type> types;
    for (Value operand : llvm::concat<const Value>(inputs, inits, sizes))
      types.push_back(operand.getType());
    auto kernel = func::FuncOp::create(
        first.getLoc(), (first.getName() + "_" + getKernelNumber(second)).str(),
        FunctionType::get(first.getContext(), types,
                          ValueRange(inits).getTypes()));
    kernel.setPrivate();
    OpBuilder builder = OpBuilder::atBlockBegin(kernel.addEntryBlock());
    SmallVector<Value> known(kernel.getArguments());
    ArrayRef<size_t> remaining = sources;
    for (func::FuncOp part : {first, second}) {
      IRMapping values;
      for (Value argument : part.getArguments())
        values.map(argument, known[remaining.consume_front()]);
      for (Operation &op : part.front().without_terminator())
        builder.clone(op, values);
      for (Value result : part.front().back().getOperands())
        known.push_back(values.lookup(result));
    }
    func::ReturnOp::create(builder, kernel.getLoc(),
                           ArrayRef(known).drop_front(types.size()));
    return kernel;
  }

  SmallVector<Value> inputs, inits, sizes;
  /// For each operand of either, its position among those operands and then the
  /// first's results.
  std::vector<size_t> sources;
};

class Merger {
public:
  explicit Merger(func::FuncOp entry)
      : entry(entry), symbols(entry->getParentOp()) {
    if (llvm::none_of(getInputNames(entry), [](StringRef name) {
          return name.starts_with(outputGradientPrefix);
        }))
      return;
    Phases phases(entry);
    for (DispatchOp op : entry.getOps<DispatchOp>())
      if (!phases.isBackward(op))
        forward.insert(op);
  }

  void run() {
    for (DispatchOp op : llvm::to_vector(entry.getOps<DispatchOp>()))
      while (DispatchOp merged = mergeWithProducer(op))
        op = merged;
    for (DispatchOp op : llvm::to_vector(entry.getOps<DispatchOp>()))
      if (DispatchOp neighbour = findNeighbour(op))
        merge(neighbour, op);
    eraseUnusedKernels(entry->getParentOfType<ModuleOp>(), touched);
  }

private:
  DispatchOp mergeWithProducer(DispatchOp op) {
    for (Value input : op.getInputs())
      if (auto producer = input.getDefiningOp<DispatchOp>())
        if (DispatchOp merged = merge(producer, op))
          return merged;
    return {};
  }

  /// The dispatch before `op`, unless a step that needs much memory or time
  /// lies between them.
  static DispatchOp findNeighbour(Operation *op) {
    do
      op = op->getPrevNode();
    while (op && (!isa<DiecastDialect>(op->getDialect()) ||
                  isa<UpdateOp, CastOp>(op)));
    return dyn_cast_if_present<DispatchOp>(op);
  }

  /// Null unless it is loop nests that only fill their destinations. One with
  /// an assertion must stay ahead of what that guards.
  func::FuncOp getKernel(DispatchOp op) const {
    func::FuncOp kernel = findKernel(op, symbols);
    auto isEmpty = [](Value init) {
      return skipReshapes(init).getDefiningOp<tensor::EmptyOp>();
    };
    auto isPlain = [](Operation &step) {
      return isMemoryEffectFree(&step) &&
             (isa<linalg::LinalgOp>(step) ||
              llvm::none_of(step.getResultTypes(), llvm::IsaPred<TensorType>));
    };
    return kernel && llvm::all_of(op.getInits(), isEmpty) &&
                   llvm::all_of(kernel.front(), isPlain)
               ? kernel
               : nullptr;
  }

  /// Gives the dispatch that stands for both, where `second` was, or null.
  DispatchOp merge(DispatchOp first, DispatchOp second) {
    func::FuncOp earlier = getKernel(first), later = getKernel(second);
    SetVector<Operation *> followers;
    if (!earlier || !later ||
        forward.contains(first) != forward.contains(second) ||
        !findFollowers(first, second, followers) ||
        wouldPassUpdate(first, second))
      return {};
    Union both(first, second);
    auto [kernel, isNew] = kernels.try_emplace({earlier, later, both.sources});
    if (isNew)
      if (OwningOpRef<func::FuncOp> made = both.createKernel(earlier, later);
          isWorthMerging(*made)) {
        symbols.insert(kernel->second = made.release());
        touched.append({earlier, later, kernel->second});
      }
    if (!kernel->second)
      return {};

    OpBuilder builder(second);
    auto merged = DispatchOp::create(builder, second.getLoc(),
                                     kernel->second.getResultTypes(),
                                     SymbolRefAttr::get(kernel->second),
                                     both.inputs, both.inits, both.sizes);
    if (forward.erase(first) && forward.erase(second))
      forward.insert(merged);
    for (Operation *follower : topologicalSort(followers))
      follower->moveBefore(second);
    second.replaceAllUsesWith(
        merged.getResults().take_back(second.getNumResults()));
    second.erase();
    first.replaceAllUsesWith(
        merged.getResults().take_front(first.getNumResults()));
    first.erase();
    return merged;
  }

  func::FuncOp entry;
  SymbolTable symbols;
  /// By the two kernels and Union::sources. Null if they stay apart.
  std::map<std::tuple<Operation *, Operation *, std::vector<size_t>>,
           func::FuncOp>
      kernels;
  SmallVector<func::FuncOp> touched;
  /// If the runtime may stop after the forward pass, its dispatches.
  DenseSet<Operation *> forward;
};

struct MergeDispatchesPass
    : EntryPass<diecast::impl::MergeDispatchesPassBase<MergeDispatchesPass>> {
  LogicalResult run(func::FuncOp entry) override {
    Merger(entry).run();
    return success();
  }

  SmallVector<Count> count(ArrayRef<func::FuncOp> entries) const override {
    return {{"dispatches", countOps<DispatchOp>(entries),
             "Steps that run a generated kernel"}};
  }
};

} // namespace
