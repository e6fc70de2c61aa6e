// The kernel that decodes a parameter, whole or the rows that are asked for.

#include "ToGPU/Decode.h"

#include "FloatBits.h"
#include "ToGPU/Emit/ShardTable.h"
#include "ToGPU/Emit/Widen.h"
#include "diecast/Dialect/IR/Dialect.h"
#include "diecast/Support/Text.h"

using namespace mlir;

namespace diecast::emit {

static Value decodeElement(Emitter &e, const ShardTable &shards, Int row,
                           Int column) {
  Format format = shards.getFormat();
  shards.await(row);
  Value address =
      e.advance(shards.getRowAddress(row), countBytes(format.element, column));
  Value code = e.load(getEntryType(e.getContext(), format.element), address);
  if (!format.isQuantised())
    return code;
  Value value = expandDecode(e, code, format.element);
  if (!format.isScaled())
    return value;
  return applyScale(e, value,
                    widenScale(e, shards.loadScale(row, column), format));
}

void emitDecode(Kernel &e, const Encoding &encoding, Type resultType,
                bool looksUp) {
  Value indices = looksUp ? e.addPointer() : nullptr;
  Value result = e.addPointer();
  Int count = e.addInteger();
  ShardTable shards(e, encoding);
  e.addStatus();

  int64_t rows = encoding.getNumRows();
  int64_t columns = std::max<int64_t>(encoding.getNumColumns(), 1);
  Int index = e.block.toI64() * decodeThreads + e.thread;
  e.when(index < count, [&] {
    Int row = index / columns;
    auto give = [&](Value value) {
      e.store(
          e.round(value, resultType),
          e.advance(result, index * (resultType.getIntOrFloatBitWidth() / 8)));
    };
    auto decode = [&] {
      give(decodeElement(e, shards, row.toI32(), index % columns));
    };
    if (!looksUp)
      return decode();
    row = e.wrap(e.load(e.getI64Type(), e.advance(indices, row * 8)));
    e.when((row >= 0) & (row < rows), decode, [&] {
      e.fail(concat("an index is out of range for a table of ", rows, " rows"));
      give(e.f32(0));
    });
  });
}

} // namespace diecast::emit
