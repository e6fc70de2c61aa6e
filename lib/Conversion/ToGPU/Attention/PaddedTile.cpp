// Rows of a head in shared memory, and how threads copy them there.

#include "ToGPU/Attention/PaddedTile.h"

#include "diecast/Dialect/IR/Dialect.h"

#include <numeric>

using namespace mlir;

namespace diecast::emit::attention {

Value PaddedTile::locate(Emitter &e, Value tile, Int row, Int column) const {
  return e.advance(tile, row * pitch + column * getByteWidth(type));
}

Value PaddedTile::move(Emitter &e, Value address, int64_t moreRows,
                       int64_t moreColumns) const {
  return e.advance(address,
                   moreRows * pitch + moreColumns * getByteWidth(type));
}

bool PaddedTile::takesAsync(DType sourceType, int64_t sourceColumns) const {
  return sourceType == type &&
         sourceColumns * getByteWidth(type) % chunkBytes == 0;
}

/// Whether `index` is below `end`, given that it is below `bound`.
static Int isBelow(Emitter &e, Int index, int64_t end, int64_t bound) {
  return bound <= end ? e.constant(1, e.getI1Type()) : index < end;
}

/// Each 8 threads copy 128 bytes of one row, which cover all banks.
static void copyAsync(Emitter &e, const ThreadGroup &threads,
                      const PaddedTile &layout, Value tile,
                      const SourceRows &source) {
  int64_t width = getByteWidth(layout.type);
  int64_t rowStride = threads.size / 8, columnStride = 8 * chunkBytes / width;
  Int firstRow = threads.thread / 8;
  Int firstColumn = threads.thread % 8 * (chunkBytes / width);
  Value corner = layout.locate(e, tile, firstRow, firstColumn);
  for (int64_t row = 0; row < layout.rows; row += rowStride) {
    Value start = e.advance(source.locate(firstRow, row), firstColumn * width);
    for (int64_t column = 0; column < layout.columns; column += columnStride) {
      auto isWithin = [&](int64_t columns) {
        return isBelow(e, firstColumn, columns - column, columnStride);
      };
      Int exists = (firstRow < source.count - row) & isWithin(source.columns);
      e.when(isBelow(e, firstRow, layout.rows - row, rowStride) &
                 isWithin(layout.columns),
             [&] {
               // With a size of 0 it reads nothing, and writes zeros.
               e.target.copyAsync(e, layout.move(e, corner, row, column),
                                  e.advance(start, column * width),
                                  exists.select(e.i32(chunkBytes), e.i32(0)));
             });
    }
  }
}

static void copyThroughRegisters(Emitter &e, const ThreadGroup &threads,
                                 const PaddedTile &layout, Value tile,
                                 const SourceRows &source) {
  // So many loads of a thread are under way before it stores the first.
  constexpr int64_t loadsAtOnce = 4;
  Type from = getFloatType(e.getContext(), source.type);
  Type to = getFloatType(e.getContext(), layout.type);
  int64_t run = std::gcd(source.columns, int64_t(4));
  // The lanes whose stores are served together stay in one row, and so in
  // different banks. Those past its end store nothing.
  int64_t width =
      llvm::alignTo(layout.columns, std::min(e.getWarpSize() * run,
                                             128 / getByteWidth(layout.type)));
  int64_t size = layout.rows * width, stride = threads.size * run;
  auto read = [&](Int index) {
    Int row = index / width, column = index % width;
    Value address =
        e.advance(source.locate(row.min(source.count - 1), 0),
                  column.min(source.columns - run) * getByteWidth(source.type));
    Values values = e.load(from, run, address);
    Int exists = (row < source.count) & (column < source.columns);
    for (Value &value : values)
      value = e.round(LLVM::SelectOp::create(
                          e, exists, e.round(value, e.getF32Type()), e.f32(0)),
                      to);
    return values;
  };
  e.loop(threads.thread * run, e.i32(size), loadsAtOnce * stride,
         [&](Int first) {
           SmallVector<Values> runs;
           for (int64_t turn : llvm::seq(loadsAtOnce))
             runs.push_back(read(first + turn * stride));
           for (int64_t turn : llvm::seq(loadsAtOnce)) {
             Int index = first + turn * stride;
             e.when((index < size) & (index % width < layout.columns), [&] {
               e.store(runs[turn],
                       layout.locate(e, tile, index / width, index % width));
             });
           }
         });
}

void PaddedTile::copy(Emitter &e, const ThreadGroup &threads, Value tile,
                      const SourceRows &source) const {
  (takesAsync(source.type, source.columns) ? copyAsync : copyThroughRegisters)(
      e, threads, *this, tile, source);
}

} // namespace diecast::emit::attention
