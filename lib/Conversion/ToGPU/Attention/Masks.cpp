// Which keys a block reads, and which of them each of its rows sees.

#include "ToGPU/Attention/Masks.h"

#include "ToGPU/Emit/Collectives.h"
#include "diecast/Dialect/IR/Dialect.h"

using namespace mlir;

namespace diecast::emit::attention {

constexpr float hidden = -std::numeric_limits<float>::infinity();

static Value hideUnless(Emitter &e, Value isSeen, Value score) {
  return LLVM::SelectOp::create(e, isSeen, score, e.f32(hidden));
}

static Int loadByte(Emitter &e, Value address) {
  return e.wrap(e.load(e.getI8Type(), address)).toI32();
}

Masks::Masks(const QueryBlock &block)
    : block(block), e(block.e), attention(block.attention),
      firstQuery(block.getQuery(e.i32(0))),
      lastQuery(block.getQuery(block.rowCount - 1)),
      range{e.i32(0), block.keys} {
  if (attention.causal)
    findBand();
  takeSplit();
  if (attention.mask && attention.mask->type == DType::Bool)
    trimHiddenEnds();
}

void Masks::findBand() {
  // Bounds further out than these hide the same keys.
  auto clamp = [&](Int bound) {
    return bound.max(e.i32(-1) - block.queries).min(block.keys).toI32();
  };
  latest = clamp(block.shift);
  range.end = (lastQuery + *latest + 1).min(block.keys).max(0);
  if (!attention.hasWindow)
    return;
  Value lastHidden =
      LLVM::SSubSat::create(e, Value(block.shift), Value(block.window));
  earliest = clamp(e.wrap(lastHidden)) + 1;
  range.begin = (firstQuery + *earliest).max(0).min(range.end);
}

void Masks::takeSplit() {
  int64_t tileKeys = block.tiling.tile.countKeys();
  Int share =
      (range.end - range.begin).ceilDiv(block.splits * tileKeys) * tileKeys;
  range.begin = (range.begin + block.split * share).min(range.end);
  range.end = (range.begin + share).min(range.end);
}

Int Masks::isSeenByAnyRow(Int key) const {
  const Operand &mask = *attention.mask;
  // Rows that share a row of the mask are looked at once.
  Int count = block.rowCount, stride = e.i32(1);
  if (!mask.layout.contains('h')) {
    count = mask.layout.contains('q') ? lastQuery - firstQuery + 1 : e.i32(1);
    stride = block.group;
  }
  auto addRow = [&](Int index, const Values &bits) {
    Value row = block.locateRow(mask, block.mask,
                                (index * stride).min(block.rowCount - 1));
    return Values{e.wrap(bits[0]) | loadByte(e, e.advance(row, key))};
  };
  Values bits =
      e.loop(e.i32(0), count, 1, Values{e.i32(0)}, addRow, /*unroll=*/8);
  return e.wrap(bits[0]) > 0;
}

/// Padding, and the part of a cache that is not filled yet, are then not read.
void Masks::trimHiddenEnds() {
  Int length = range.end - range.begin;
  auto least = [&](Value a, Value b) -> Value {
    return e.wrap(a).min(e.wrap(b));
  };
  // How far from `start` the warp finds a key that is seen, or else `length`.
  auto countHidden = [&](Int start, int64_t direction) {
    auto look = [&](Int distance, const Values &found) {
      return Values{e.whenOr(e.wrap(found[0]).equals(length), found[0], [&] {
        return isSeenByAnyRow(start + distance * direction)
            .select(distance, length);
      })};
    };
    Values found = e.loop(block.threads.thread, length, block.threads.size,
                          Values{length}, look);
    return reduceLanes(e, found[0], e.getWarpSize(), least);
  };
  Value leading = countHidden(range.begin, 1);
  Value trailing = countHidden(range.end - 1, -1);
  for (const Values &ofWarp : block.exchange(leading, trailing)) {
    leading = least(leading, ofWarp[0]);
    trailing = least(trailing, ofWarp[1]);
  }
  range.begin = range.begin + e.wrap(leading);
  range.end = (range.end - e.wrap(trailing)).max(range.begin);
}

/// A row or a key past the end reads the mask of the last one.
void Masks::applyMask(RowValues &scores, Int firstKey) const {
  const Operand &mask = *attention.mask;
  for (auto [index, ofRow] : llvm::enumerate(scores)) {
    Value row = block.locateRow(
        mask, block.mask, block.getLaneRow(index).min(block.rowCount - 1));
    for (auto [position, score] : llvm::enumerate(ofRow)) {
      Int key =
          firstKey + block.getFirstLaneKey() + block.getKeyOffset(position);
      Value address = e.advance(row, key.min(range.end - 1).toI64() *
                                         getByteWidth(mask.type));
      if (mask.type == DType::Bool) {
        score = hideUnless(e, loadByte(e, address) > 0, score);
        continue;
      }
      Value bias =
          e.round(e.load(getFloatType(e.getContext(), mask.type), address),
                  e.getF32Type());
      Value isSeen = LLVM::FCmpOp::create(e, LLVM::FCmpPredicate::une, bias,
                                          e.f32(hidden));
      score = hideUnless(e, isSeen, LLVM::FAddOp::create(e, score, bias));
    }
  }
}

/// Most tiles lie wholly in the band of every row, and skip this.
void Masks::applyBand(RowValues &scores, Int firstKey) const {
  auto getEnd = [&](Int query) {
    return latest ? range.end.min(query + *latest + 1) : range.end;
  };
  Int isAtEdge = firstKey + block.tiling.tile.countKeys() > getEnd(firstQuery);
  if (earliest)
    isAtEdge = isAtEdge | (firstKey < lastQuery + *earliest);

  int64_t laneKeys = block.countLaneKeys();
  auto hideOutside = [&](Values all) {
    Int origin = firstKey + block.getFirstLaneKey();
    for (int64_t index : llvm::seq(block.countLaneRows())) {
      Int query = block.getQuery(block.getLaneRow(index));
      Int end = getEnd(query) - origin;
      Int begin = earliest ? query + *earliest - origin : e.i32(0);
      for (int64_t position : llvm::seq(laneKeys)) {
        int64_t offset = block.getKeyOffset(position);
        Value &score = all[index * laneKeys + position];
        score = hideUnless(e, (begin <= offset) & (end > offset), score);
      }
    }
    return all;
  };
  scores = splitRows(e.updateWhen(isAtEdge, joinRows(scores), hideOutside),
                     scores.size());
}

void Masks::apply(RowValues &scores, Int firstKey) const {
  if (attention.mask)
    applyMask(scores, firstKey);
  applyBand(scores, firstKey);
}

} // namespace diecast::emit::attention
