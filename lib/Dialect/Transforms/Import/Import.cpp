// Finds a model's parameters and classifies their uses.

#include "diecast/Dialect/Transforms/Passes.h"

#include "Import/ArgumentNames.h"
#include "Import/Channels.h"
#include "Import/ConstantNames.h"
#include "Import/Entries.h"
#include "Import/Globals.h"
#include "Import/InputCheck.h"
#include "Import/Loops.h"
#include "Import/Normalize.h"
#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/Analysis/Consumers.h"
#include "diecast/Dialect/Analysis/Contraction.h"
#include "diecast/Dialect/Analysis/Gradients.h"
#include "diecast/Dialect/Analysis/Marks.h"
#include "diecast/Dialect/Analysis/Program.h"
#include "diecast/Dialect/Analysis/Shardings.h"
#include "diecast/Dialect/Analysis/Statistics.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "diecast/Dialect/Transforms/Import/Fp8Parameters.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace diecast;

namespace diecast {
#define GEN_PASS_DEF_IMPORTPASS
#include "diecast/Dialect/Transforms/Passes.h.inc"
} // namespace diecast

namespace {

struct Use {
  OpOperand *consumer = nullptr;
  BlockArgument argument;
  Kind kind = Kind::Other;
  Type compute;
  Type output;
  /// For a bias, the operand that its weight feeds.
  OpOperand *weight = nullptr;
};

/// The channel axes of each parameter, by its name.
using Channels = DenseMap<StringAttr, SmallVector<int64_t>>;

/// The uses of parameters in one function.
class EntryUses {
public:
  explicit EntryUses(func::FuncOp entry) : entry(entry), phases(entry) {
    entry.walk([&](Operation *op) { order.try_emplace(op, order.size()); });
    for (BlockArgument argument : entry.getArguments())
      if (getName(argument))
        findUses(argument);
    for (Use &use : llvm::make_second_range(uses))
      if (use.kind == Kind::Weight)
        classifyTail(use);
  }

  /// Adds what weights, or else embeddings, tell of parameters that have no
  /// channels yet.
  void addChannels(Kind kind, Channels &channels) {
    for (Use &use : llvm::make_second_range(uses))
      if (use.kind == kind && !channels.contains(getName(use.argument)))
        if (auto axes = kind == Kind::Weight ? findChannels(*use.consumer)
                                             : findRowAxis(use.consumer->get()))
          channels[getName(use.argument)] = *axes;
  }

  /// Numbers the uses in the order in which they run, from `nextId` on, and
  /// gives each its own views.
  void mark(const Channels &channels, int64_t &nextId) {
    SmallVector<Use> sorted(llvm::make_second_range(uses));
    llvm::sort(sorted, [&](const Use &a, const Use &b) {
      return comesFirst(a.consumer, b.consumer);
    });
    DenseMap<OpOperand *, int64_t> ids;
    for (const Use &use : sorted)
      ids[use.consumer] = nextId++;

    for (Use &use : sorted) {
      Operation *consumer = use.consumer->getOwner();
      Operation *topLevel = getTopLevelOp(consumer);
      OpBuilder builder(topLevel);
      auto marker = UseOp::create(
          builder, consumer->getLoc(), use.argument, ids[use.consumer],
          use.kind, use.compute, use.output,
          use.weight ? builder.getI64IntegerAttr(ids[use.weight]) : nullptr);
      if (use.kind == Kind::Weight && phases.isBackward(consumer))
        if (auto axes = findChannels(*use.consumer);
            axes && *axes != channels.at(getName(use.argument)))
          marker.setChannels(*axes);
      copyViews(builder, *use.consumer, marker, nextId);
    }
  }

private:
  /// Makes `operand` read `marker` through copies of its views.
  void copyViews(OpBuilder builder, OpOperand &operand, Value marker,
                 int64_t &nextId) {
    Value value = marker;
    for (Operation *view : getViewChain(operand.get())) {
      // A view in a region may need sizes that exist only there.
      if (view->getParentOp() != entry)
        builder.setInsertionPointAfter(view);
      Operation *copy = builder.clone(*view);
      copy->setOperand(0, value);
      value = copy->getResult(0);
      // A view may read a second parameter, as a pick may read its numbers from
      // a buffer. The first copy takes over that use, and others need their
      // own.
      for (OpOperand &other : copy->getOpOperands().drop_front()) {
        auto shared = getViewRoot(other.get()).getDefiningOp<UseOp>();
        if (!shared || takenOver.insert(shared).second)
          continue;
        auto own = cast<UseOp>(OpBuilder(shared).clone(*shared));
        own.setId(nextId++);
        copyViews(OpBuilder(copy), other, own, nextId);
      }
    }
    operand.set(value);
  }

  StringAttr getName(BlockArgument argument) const {
    return getParameterName(entry, argument.getArgNumber());
  }

  bool comesFirst(OpOperand *a, OpOperand *b) const {
    return std::pair(order.at(a->getOwner()), a->getOperandNumber()) <
           std::pair(order.at(b->getOwner()), b->getOperandNumber());
  }

  void findUses(BlockArgument argument) {
    SmallVector<OpOperand *> consumers = findConsumers(argument);
    llvm::sort(consumers,
               [&](OpOperand *a, OpOperand *b) { return comesFirst(a, b); });
    Type type = getElementTypeOrSelf(argument);
    for (OpOperand *consumer : consumers) {
      Use use{consumer, argument, Kind::Other, type, type};
      Operation *op = consumer->getOwner();
      if (entry.getArgAttr(argument.getArgNumber(), annotation::buffer))
        use.kind = Kind::Buffer;
      else if (isFactor(consumer))
        use.kind = Kind::Weight;
      else if (looksUpRows(op) && !looksUpFactors(op))
        use.kind = Kind::Embedding;
      uses[consumer] = use;
    }
  }

  /// Finds the dtypes that the graph gives a weight contraction, and its bias.
  void classifyTail(Use &weight) {
    auto op = cast<linalg::LinalgOp>(weight.consumer->getOwner());
    Tail tail = findTail(op, viewsParameter);
    Type lhs = getElementTypeOrSelf(op->getOperand(0));
    Type rhs = getElementTypeOrSelf(op->getOperand(1));
    weight.compute = lhs == rhs ? lhs : Float32Type::get(op.getContext());
    weight.output = getElementTypeOrSelf(tail.result);
    if (tail.bias) {
      Use &bias = uses.find(tail.bias)->second;
      bias.kind = Kind::Bias;
      bias.weight = weight.consumer;
    }
  }

  func::FuncOp entry;
  Phases phases;
  DenseMap<Operation *, size_t> order;
  llvm::MapVector<OpOperand *, Use> uses;
  DenseSet<UseOp> takenOver;
};

} // namespace

/// Makes the arguments of `entries` refer to a `diecast.param` for each name,
/// and creates those that the module lacks.
static void declareParameters(ModuleOp module, ArrayRef<func::FuncOp> entries,
                              Channels &channels) {
  SymbolTable symbols(module);
  DenseMap<StringAttr, ParamOp> declared;
  for (ParamOp op : module.getOps<ParamOp>())
    declared[op.getTensorName()] = op;
  for (func::FuncOp entry : entries) {
    OpBuilder builder(entry);
    for (BlockArgument argument : entry.getArguments()) {
      unsigned index = argument.getArgNumber();
      StringAttr name = getParameterName(entry, index);
      if (!name)
        continue;
      auto type = cast<RankedTensorType>(argument.getType());
      // Where no use tells, a matrix's channels are its rows, and a vector is
      // one channel.
      channels.try_emplace(name, SmallVector<int64_t>(type.getRank() >= 2, 0));
      ParamOp &op = declared[name];
      if (!op)
        op = ParamOp::create(builder, argument.getLoc(),
                             ParamOp::chooseSymbol(name, symbols).getValue(),
                             type, channels.at(name));
      entry.setArgAttr(index,
                       entry.getArgAttr(index, annotation::param)
                           ? annotation::param
                           : annotation::buffer,
                       FlatSymbolRefAttr::get(op.getSymNameAttr()));
    }
  }
}

/// An id beyond those of all uses, and of the casts that uses have become.
static int64_t findFreeUseId(ModuleOp module) {
  uint64_t next = 0;
  module.walk([&](Operation *op) {
    if (auto use = dyn_cast<UseOp>(op))
      next = std::max(next, use.getId() + 1);
    if (auto cast = dyn_cast<CastOp>(op); cast && cast.getUse())
      next = std::max(next, *cast.getUse() + 1);
  });
  return static_cast<int64_t>(next);
}

static void importUses(ModuleOp module, ArrayRef<func::FuncOp> entries) {
  std::vector<EntryUses> all(entries.begin(), entries.end());
  // Functions that were compiled earlier depend on the channels that they got.
  Channels channels;
  for (ParamOp op : module.getOps<ParamOp>())
    channels.try_emplace(op.getTensorName(), op.getChannels());
  for (Kind kind : {Kind::Weight, Kind::Embedding})
    for (EntryUses &uses : all)
      uses.addChannels(kind, channels);
  declareParameters(module, entries, channels);
  int64_t nextId = findFreeUseId(module);
  for (EntryUses &uses : all)
    uses.mark(channels, nextId);
}

static void warnOfLostScopes(ModuleOp module, ArrayRef<func::FuncOp> entries) {
  if (!module->hasAttr(annotation::modules))
    return;
  SmallVector<Operation *> lost;
  for (func::FuncOp entry : entries)
    entry.walk([&](Operation *op) {
      if (isContraction(op) && !getInherited(op, annotation::scope))
        lost.push_back(op);
    });
  if (!lost.empty())
    addWarning(module, "missing-scope",
               llvm::formatv("{0} contraction(s) have no diecast.scope, the "
                             "first at {1}; upstream rewrites drop it, so run "
                             "Diecast before them",
                             lost.size(), describePlace(lost[0]->getLoc()))
                   .str());
}

namespace {

struct ImportPass : diecast::impl::ImportPassBase<ImportPass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    FailureOr<SmallVector<func::FuncOp>> entries = openEntries(module, entry);
    if (failed(entries) || failed(nameArguments(*entries, params)))
      return signalPassFailure();
    liftGlobals(*entries);
    llvm::for_each(*entries, dropWeightShardings);
    llvm::for_each(*entries, widenFp8Parameters);
    if (failed(forEachEntry(entries, expandHostContractions)) ||
        failed(forEachEntry(entries, checkInput)) ||
        failed(checkSharedParameters(*entries)))
      return signalPassFailure();
    for (func::FuncOp function : *entries)
      function->setAttr(annotation::stage,
                        StringAttr::get(&getContext(), getArgument()));
    llvm::for_each(*entries, unrollLayers);
    // A layer's slice of a stack has become a view of it only now.
    llvm::for_each(*entries, dropWeightShardings);
    llvm::for_each(*entries, normalize);
    if (failed(nameConstants(*entries, weights)))
      return signalPassFailure();
    importUses(module, *entries);
    llvm::for_each(*entries, simplifyDimsAndEraseDead);
    warnOfLostScopes(module, *entries);
    for (func::FuncOp function : *entries)
      placeMarks(function);
    // A diecast.param that no entry referred to may have another type.
    auto parameters = getSharedParameters(*entries);
    if (failed(parameters))
      return signalPassFailure();
    reportStatistics(
        *this, module.getLoc(),
        {{"parameters", std::ssize(*parameters), "Parameters and buffers"},
         {"uses", countOps<UseOp>(*entries), "Their uses"}});
  }
};

} // namespace
