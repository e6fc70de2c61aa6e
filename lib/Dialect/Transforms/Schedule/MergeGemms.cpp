// Makes one step of the fused GEMMs that share an input, and their epilogue.

#include "Schedule/EntryPass.h"

#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/Analysis/Epilogues.h"
#include "diecast/Dialect/Analysis/Flatten.h"
#include "diecast/Dialect/Analysis/Gradients.h"
#include "diecast/Dialect/Analysis/KernelSymbols.h"

#include <map>

using namespace mlir;
using namespace diecast;

namespace diecast {
#define GEN_PASS_DEF_MERGEGEMMSPASS
#include "diecast/Dialect/Transforms/Passes.h.inc"
} // namespace diecast

/// Enough for q, k and v. All results of a step are in memory at once.
constexpr size_t mostProducts = 3;

using Products = DenseSet<Operation *>;

/// The later products that could run with `first`, in their order. One that a
/// backward pass computes again must not move into the forward pass.
static SmallVector<FusedGemmOp> findSiblings(FusedGemmOp first,
                                             const Products &backward) {
  SmallVector<FusedGemmOp> later;
  for (Operation *user : first.getInput().getUsers())
    if (auto other = dyn_cast<FusedGemmOp>(user);
        other && other->getBlock() == first->getBlock() &&
        first->isBeforeInBlock(other) && !llvm::is_contained(later, other) &&
        backward.contains(first) == backward.contains(other) &&
        MergedGemmOp::canMerge(first, other))
      later.push_back(other);
  llvm::sort(later,
             [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  return later;
}

static SmallVector<Value> getResults(ArrayRef<FusedGemmOp> products) {
  return llvm::map_to_vector(
      products, [](FusedGemmOp op) -> Value { return op.getResult(); });
}

/// Leaves `builder` at the end of the new op's block.
static MergedGemmOp enclose(OpBuilder &builder, ArrayRef<FusedGemmOp> products,
                            TypeRange types) {
  auto merged = MergedGemmOp::create(builder, products[0]->getLoc(), types);
  Block *body = builder.createBlock(&merged.getRegion());
  for (FusedGemmOp product : products)
    product->moveBefore(body, body->end());
  return merged;
}

/// Each product keeps a result of its own.
static void mergeSideBySide(FusedGemmOp first, const Products &backward) {
  SmallVector<FusedGemmOp> products{first};
  for (FusedGemmOp other : findSiblings(first, backward))
    if (products.size() < mostProducts &&
        makeAvailable(other->getOperands(), first))
      products.push_back(other);
  if (products.size() == 1)
    return;
  SmallVector<Value> results = getResults(products);
  OpBuilder builder(first);
  MergedGemmOp merged =
      enclose(builder, products, ValueRange(results).getTypes());
  for (auto [inner, outer] : llvm::zip(results, merged.getResults()))
    inner.replaceAllUsesWith(outer);
  YieldOp::create(builder, merged.getLoc(), results);
}

namespace {

class Merger {
public:
  explicit Merger(func::FuncOp entry)
      : entry(entry), symbols(entry->getParentOp()) {
    Phases phases(entry);
    for (FusedGemmOp op : entry.getOps<FusedGemmOp>())
      if (phases.followsForward(op))
        backward.insert(op);
  }

  /// An epilogue saves a step just as a sibling does, and a trip through memory
  /// too. So in a block whose attention and MLP read one input, the MLP's
  /// products take their activation, and leave q, k and v to each other.
  void run() {
    forEachUnmerged([&](FusedGemmOp first) {
      for (FusedGemmOp second : findSiblings(first, backward))
        if (second.getType() == first.getType() &&
            mergeWithEpilogue({first, second}))
          return;
      mergeWithEpilogue(first);
    });
    forEachUnmerged(
        [&](FusedGemmOp first) { mergeSideBySide(first, backward); });
    simplifyDimsAndEraseDead(entry);
    eraseUnusedKernels(entry->getParentOfType<ModuleOp>(), replaced);
  }

private:
  void forEachUnmerged(function_ref<void(FusedGemmOp)> merge) {
    for (FusedGemmOp op : llvm::to_vector(entry.getOps<FusedGemmOp>()))
      if (op->getParentOp() == entry && !op.getExperts())
        merge(op);
  }

  bool mergeWithEpilogue(ArrayRef<FusedGemmOp> products) {
    SmallVector<Value> inputs = getResults(products);
    std::optional<Epilogue> epilogue = findEpilogue(inputs, symbols);
    if (!epilogue)
      return false;
    SmallVector<Value> needed = epilogue->operands;
    for (FusedGemmOp product : products)
      llvm::append_range(needed, product->getOperands());
    if (!makeAvailable(needed, products[0]))
      return false;

    // What is left outside only asks for the products' sizes.
    for (FusedGemmOp product : products)
      product.getResult().replaceAllUsesWith(product.getInit());
    OpBuilder builder(products[0]);
    Value destination = epilogue->createDestination(builder, inputs[0]);
    MergedGemmOp merged = enclose(builder, products, destination.getType());
    inputs.append(epilogue->operands);
    for (Value &input : inputs)
      input = flatten(builder, input);
    auto flat = DispatchOp::create(
        builder, epilogue->dispatch.getLoc(), destination.getType(),
        SymbolRefAttr::get(getFlatKernel(*epilogue, inputs, destination)),
        inputs, destination, ValueRange());
    YieldOp::create(builder, merged.getLoc(), flat.getResults());
    epilogue->replace(merged.getResult(0));
    return true;
  }

  /// The epilogue's kernel for tensors of one axis, with the products first.
  func::FuncOp getFlatKernel(const Epilogue &epilogue, ValueRange inputs,
                             Value destination) {
    auto original = epilogue.op->getParentOfType<func::FuncOp>();
    func::FuncOp &kernel = flatKernels[{original, epilogue.positions}];
    if (kernel)
      return kernel;
    replaced.push_back(original);

    Location loc = epilogue.op->getLoc();
    OpBuilder builder(loc.getContext());
    SmallVector<Type> types(inputs.getTypes());
    types.push_back(destination.getType());
    kernel = func::FuncOp::create(
        loc, ("epilogue" + getKernelNumber(original)).str(),
        builder.getFunctionType(types, types.back()));
    kernel.setPrivate();
    symbols.insert(kernel);
    builder.setInsertionPointToStart(kernel.addEntryBlock());
    linalg::GenericOp op = createElementwise(
        builder, loc, kernel.getArguments().drop_back(),
        kernel.getArguments().back(), [&](OpBuilder &body, ValueRange values) {
          return epilogue.build(body, values);
        });
    func::ReturnOp::create(builder, loc, op.getResults());
    return kernel;
  }

  func::FuncOp entry;
  SymbolTable symbols;
  Products backward;
  /// By the original kernel, and where each of its inputs went.
  std::map<std::pair<Operation *, SmallVector<unsigned>>, func::FuncOp>
      flatKernels;
  SmallVector<func::FuncOp> replaced;
};

struct MergeGemmsPass
    : EntryPass<diecast::impl::MergeGemmsPassBase<MergeGemmsPass>> {
  LogicalResult run(func::FuncOp entry) override {
    Merger(entry).run();
    return success();
  }

  SmallVector<Count> count(ArrayRef<func::FuncOp> entries) const override {
    return {{"merged", countOps<MergedGemmOp>(entries),
             "Steps of several products, or with an epilogue"}};
  }
};

} // namespace
