// Places each group's gather, and a second for the backward pass if it
// reshards.

#include "Shard/Collectives.h"

#include "diecast/Dialect/Analysis/Groups.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetOperations.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace diecast;

namespace {

/// The reads of one group in one pass, forward or backward.
struct Span {
  std::string group;
  SmallVector<OpOperand *> reads;
  SetVector<Value> shards;
  /// The first and last top-level ops that read a member.
  Operation *first = nullptr;
  Operation *last = nullptr;
  /// Of a backward span, the position of its group's forward one.
  std::optional<size_t> forward;
};

} // namespace

/// In the order of their first reads.
static std::vector<Span> findSpans(func::FuncOp entry, const Phases &phases,
                                   const Shards &shards) {
  std::vector<Span> spans;
  std::map<std::pair<std::string, bool>, size_t> positions;
  auto add = [&](OpOperand &read, const Parameter &parameter) {
    Operation *reader = read.getOwner();
    std::string group = getGroupName(parameter);
    bool isLater = phases.followsForward(reader);
    auto [position, isNew] =
        positions.try_emplace({group, isLater}, spans.size());
    if (isNew) {
      spans.push_back({.group = group, .first = getTopLevelOp(reader)});
      if (auto found = positions.find({group, false});
          isLater && found != positions.end())
        spans.back().forward = found->second;
    }
    Span &span = spans[position->second];
    span.reads.push_back(&read);
    span.shards.insert(read.get());
    span.last = getTopLevelOp(reader);
  };
  entry.walk([&](Operation *op) {
    for (OpOperand &operand : op->getOpOperands())
      if (const Parameter *parameter = shards.lookup(operand.get());
          parameter && !isa<EncodeOp>(op))
        add(operand, *parameter);
  });
  return spans;
}

/// Leaves reads in only those spans that need a gather of their own.
static void decideResharding(std::vector<Span> &spans, const Shards &shards) {
  llvm::StringSet<> kept;
  for (const Parameter *parameter : llvm::make_second_range(shards))
    if (ParamOp(parameter->op).getStaysGathered())
      kept.insert(getGroupName(*parameter));
  // Releasing a group saves memory only if another is gathered meanwhile.
  Operation *latestGather = nullptr;
  for (Span &span : spans) {
    Span *forward = span.forward ? &spans[*span.forward] : nullptr;
    if (forward && (kept.contains(span.group) ||
                    !forward->last->isBeforeInBlock(latestGather))) {
      forward->reads.append(std::exchange(span.reads, {}));
      forward->shards.insert_range(span.shards);
      forward->last = span.last;
      continue;
    }
    latestGather = span.first;
    if (forward && llvm::set_is_subset(span.shards, forward->shards))
      span.shards = forward->shards;
    else if (forward)
      span.group += ":backward";
  }
}

static void gather(const Span &span, Operation *startBefore) {
  Location loc = span.first->getLoc();
  OpBuilder builder(startBefore);
  auto start = GatherStartOp::create(builder, loc, builder.getType<TokenType>(),
                                     span.group, span.shards.getArrayRef());
  SmallVector<Type> types;
  for (Value shard : span.shards)
    types.push_back(StoredType::get(
        loc.getContext(), cast<StoredType>(shard.getType()).getEncoding(),
        false));
  builder.setInsertionPoint(span.first);
  IRMapping wholes;
  wholes.map(span.shards,
             GatherWaitOp::create(builder, loc, types, start).getResults());
  for (OpOperand *read : span.reads)
    read->set(wholes.lookup(read->get()));
  builder.setInsertionPointAfter(span.last);
  ReleaseOp::create(builder, loc, start);
}

void diecast::placeGathers(func::FuncOp entry, const Shards &shards) {
  Phases phases(entry);
  std::vector<Span> spans = findSpans(entry, phases, shards);
  decideResharding(spans, shards);
  // Starting under the previous group's work hides the transfer. Forward ops
  // may hold their gather, so a second one never starts among them.
  SmallVector<Operation *> starts;
  for (auto [index, span] : llvm::enumerate(spans)) {
    Operation *ahead = spans[index - (index > 0)].first;
    starts.push_back(
        !span.forward || phases.followsForward(ahead) ? ahead : span.first);
  }
  for (auto [span, start] : llvm::zip(spans, starts))
    if (!span.reads.empty())
      gather(span, start);
}
