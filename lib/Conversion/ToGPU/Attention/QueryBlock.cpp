// The arguments of an attention kernel, and the part of the work that a block
// has.

#include "ToGPU/Attention/QueryBlock.h"

#include "diecast/Numerics/AttentionLayout.h"

using namespace mlir;

namespace diecast::emit::attention {

Values joinRows(const RowValues &rows) {
  Values values;
  for (const Values &row : rows)
    values.append(row);
  return values;
}

RowValues splitRows(ArrayRef<Value> values, size_t rows) {
  RowValues result;
  size_t size = values.size() / rows;
  for (size_t row : llvm::seq(rows))
    result.emplace_back(values.slice(row * size, size));
  return result;
}

QueryBlock::QueryBlock(Kernel &kernel, const Attention &attention,
                       const Tiling &tiling)
    : e(kernel), attention(attention), tiling(tiling),
      threads{e.thread, tiling.threads} {
  query = e.addPointer();
  key = e.addPointer();
  value = e.addPointer();
  mask = attention.mask ? e.addPointer() : nullptr;
  result = e.addPointer();
  partials = e.addPointer();
  auto addSize = [&](int64_t known = ShapedType::kDynamic) {
    Int given = e.addInteger();
    return ShapedType::isDynamic(known) ? given.toI32() : e.i32(known);
  };
  batch = addSize(attention.batch);
  keyHeads = addSize(attention.keyHeads);
  group = addSize(attention.group);
  queries = addSize();
  keys = addSize();
  shift = e.addInteger();
  window = e.addInteger();
  splits = addSize(attention.dividesLater() ? ShapedType::kDynamic : 1);
  e.addStatus();
  shared = e.allocateShared(tiling.getSharedBytes());

  findTile(e.block);

  Int warp = threads.getWarp(e);
  warpRow = warp % tiling.tile.rowWarps * tiling.tile.warpRows;
  warpKey = warp % tiling.tile.keyWarps * tiling.tile.warpKeys;
  lane = threads.getLane(e);
  inQuad = lane % 4;
}

void QueryBlock::findTile(Int block) {
  // Under a causal mask the last rows see the most keys. They go first, so that
  // the launch ends on short blocks.
  int64_t tileRows = tiling.tile.countRows();
  Int rows = queries * group, rowTiles = rows.ceilDiv(tileRows);
  split = block % splits;
  tile = block / splits;
  keyHead = tile % keyHeads;
  firstRow = (rowTiles - 1 - tile / keyHeads % rowTiles) * tileRows;
  item = tile / keyHeads / rowTiles;
  rowCount = (rows - firstRow).min(tileRows);
}

Int QueryBlock::getStride(const Operand &operand, char axis, Int heads) const {
  if (!operand.layout.contains(axis))
    return e.i64(0);
  AttentionExtents<Int> extents{.one = e.i32(1),
                                .batch = batch,
                                .heads = heads,
                                .queries = queries,
                                .keys = keys,
                                .depth = e.i32(attention.depth),
                                .valueDepth = e.i32(attention.valueDepth)};
  Int stride = e.i64(getByteWidth(operand.type));
  for (char inner : operand.layout.split(axis).second)
    stride = stride * extents[inner];
  return stride;
}

Value QueryBlock::locateRow(const Operand &operand, Value base, Int row) const {
  Int heads = keyHeads * group;
  Int head = keyHead * group + (firstRow + row) % group;
  return e.advance(base, item * getStride(operand, 'b', heads) +
                             head * getStride(operand, 'h', heads) +
                             getQuery(row) * getStride(operand, 'q', heads));
}

Value QueryBlock::locateKey(const Operand &operand, Value base, Int position,
                            int64_t more) const {
  Value head = e.advance(base, item * getStride(operand, 'b', keyHeads) +
                                   keyHead * getStride(operand, 'h', keyHeads));
  Int stride = getStride(operand, 'k', keyHeads);
  return e.advance(e.advance(head, position * stride), stride * more);
}

SmallVector<Values> QueryBlock::exchange(Value first, Value second) const {
  auto locate = [&](Int thread) { return e.advance(getStages(), thread * 8); };
  e.store(Values{first, second}, locate(threads.thread));
  threads.synchronize(e);
  SmallVector<Values> all;
  for (int64_t start = 0; start < threads.size; start += e.getWarpSize())
    all.push_back(e.load(first.getType(), 2, locate(lane + start)));
  threads.synchronize(e);
  return all;
}

} // namespace diecast::emit::attention
