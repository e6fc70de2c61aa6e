// A tile of a matrix in shared memory, and how threads copy one there.

#include "ToGPU/Emit/SharedTile.h"

using namespace mlir;

namespace diecast::emit {

Value SharedTile::locate(Emitter &e, Value tile, Int row, Int byte,
                         int64_t moreRows) const {
  int64_t width = getPanelWidth();
  Int start = row * width;
  Int swizzle = (start >> 3) & (width - chunkBytes);
  Int offset = start + ((byte % width) ^ swizzle);
  if (bytes > width)
    offset = offset + byte / width * getPanelSize();
  return e.advance(e.advance(tile, offset), moreRows * width);
}

int64_t TileCopier::countTurns() const {
  assert(layout.getSize() % (threads.size * chunkBytes) == 0 &&
         "the tile table gives every thread the same number of chunks");
  return layout.getSize() / (threads.size * chunkBytes);
}

Int TileCopier::getRowInTile(Int turn) const {
  int64_t threadsPerRow = layout.bytes / chunkBytes;
  return threads.thread / threadsPerRow + turn * (threads.size / threadsPerRow);
}

/// A row past the end is not read, but it needs some address.
Value TileCopier::findRow(Int row) const {
  return matrix.getRow(row.min(matrix.rows - 1));
}

void TileCopier::keepRows(Int firstRow) {
  for (int64_t turn : llvm::seq(countTurns()))
    keptRows.push_back(findRow(firstRow + getRowInTile(e.i32(turn))));
}

TileCopier::Chunk TileCopier::findChunk(Value tile, Int firstRow, Int firstByte,
                                        Int turn) const {
  Int rowInTile = getRowInTile(turn);
  Int byteInTile = threads.thread % (layout.bytes / chunkBytes) * chunkBytes;
  Int row = firstRow + rowInTile;
  Int byte = firstByte + byteInTile;
  std::optional<int64_t> known = turn.getConstant();
  Value start = known && !keptRows.empty() ? keptRows[*known] : findRow(row);
  Int size = (matrix.bytes - byte).max(0).min(chunkBytes);
  return {e.advance(start, (size > 0).select(byte, e.i32(0))),
          layout.locate(e, tile, rowInTile, byteInTile),
          (row < matrix.rows).select(size, e.i32(0))};
}

void TileCopier::copyAsync(const Chunk &chunk) const {
  e.target.copyAsync(e, chunk.destination, chunk.source, chunk.size);
}

void TileCopier::copyByElements(const Chunk &chunk) const {
  // A row is aligned to an element, and at least to a byte.
  int64_t accessBytes = countBytes(matrix.type, 1);
  Type type = e.getIntegerType(8 * accessBytes);
  Values words(chunkBytes / 4, e.i32(0));
  for (int64_t byte = 0; byte < chunkBytes; byte += accessBytes) {
    Int element = e.wrap(e.whenOr(chunk.size > byte, e.i32(0), [&] {
      return e.wrap(e.load(type, e.advance(chunk.source, byte))).toI32();
    }));
    words[byte / 4] = e.wrap(words[byte / 4]) | element << (byte % 4 * 8);
  }
  e.store(words, chunk.destination);
}

void TileCopier::copy(Value tile, Int firstRow, Int firstByte) const {
  auto copyAligned = [&] {
    for (int64_t turn : llvm::seq(countTurns()))
      copyAsync(findChunk(tile, firstRow, firstByte, e.i32(turn)));
  };
  e.when(matrix.isAligned, copyAligned, [&] {
    e.loop(e.i32(0), e.i32(countTurns()), 1, [&](Int turn) {
      copyByElements(findChunk(tile, firstRow, firstByte, turn));
    });
  });
}

void TileCopier::copyFrugally(Value tile, Int firstRow, Int firstByte) const {
  e.loop(e.i32(0), e.i32(countTurns()), 1, [&](Int turn) {
    Chunk chunk = findChunk(tile, firstRow, firstByte, turn);
    e.when(
        matrix.isAligned, [&] { copyAsync(chunk); },
        [&] { copyByElements(chunk); });
  });
}

} // namespace diecast::emit
