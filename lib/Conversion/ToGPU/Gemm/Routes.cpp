// Sorts rows by their expert, and finds the expert that a block works for.

#include "ToGPU/Gemm/Routes.h"

#include "diecast/Support/Text.h"

using namespace mlir;

namespace diecast::emit {

static Int countBits(Emitter &e, Int word) {
  return e.wrap(LLVM::CtPopOp::create(e, Value(word)));
}

void emitRouting(Kernel &e, int64_t experts) {
  Value numbers = e.addPointer();
  Value routes = e.addPointer();
  Int rows = e.addInteger().toI32();
  e.addStatus();

  // Past the last row it gives `experts`, which no block takes.
  auto getExpert = [&](Int row) {
    return e.wrap(e.whenOr(row < rows, e.i32(experts), [&] {
      Int number =
          e.wrap(e.load(e.getI64Type(), e.advance(numbers, row.toI64() * 8)));
      Int isValid = (number >= 0) & (number < experts);
      e.when(!isValid, [&] {
        e.fail(concat("an index is out of range for a stack of ", experts,
                      " experts"));
      });
      return isValid.select(number.toI32(), e.i32(0));
    }));
  };
  // `visit` gives how many of a warp's worth of rows to add to the count.
  auto scan = [&](Int start, function_ref<Int(Int row, Int count)> visit) {
    auto add = [&](Int first, Values carried) {
      Int count = e.wrap(carried[0]);
      return Values{count + visit(first + e.thread, count)};
    };
    return e.wrap(
        e.loop(e.i32(0), rows, e.getWarpSize(), Values{start}, add)[0]);
  };
  auto write = [&](Int position, Int value) {
    e.store(value, e.advance(routes, position.toI64() * 4));
  };

  Int begin = scan(e.i32(0), [&](Int row, Int) {
    return countBits(e, e.target.vote(e, getExpert(row) < e.block));
  });
  Int end = scan(begin, [&](Int row, Int count) {
    Int isOwn = getExpert(row).equals(e.block);
    Int lanes = e.target.vote(e, isOwn);
    Int earlier = countBits(e, lanes & ((e.i32(1) << e.thread) - 1));
    e.when(isOwn, [&] { write(count + earlier + (experts + 1), row); });
    return countBits(e, lanes);
  });
  e.when(e.thread.equals(0), [&] {
    write(e.block + 1, end);
    e.when(e.block.equals(0), [&] { write(e.block, begin); });
  });
}

Route::Route(Emitter &e, Value routes, int64_t experts, int64_t tileRows,
             Int number)
    : e(e) {
  auto getStart = [&](Int of) {
    return e.wrap(e.load(e.getI32Type(), e.advance(routes, of * 4)));
  };
  auto countRows = [&](Int of) { return getStart(of + 1) - getStart(of); };
  // Carries the tiles so far, and of the experts that end before this tile,
  // their number and their tiles.
  auto pass = [&](Int next, Values carried) {
    Int total = e.wrap(carried[0]) + countRows(next).ceilDiv(tileRows);
    Int isBefore = total <= number;
    return Values{total, isBefore.select(next + 1, e.wrap(carried[1])),
                  isBefore.select(total, e.wrap(carried[2]))};
  };
  Values found = e.loop(e.i32(0), e.i32(experts), 1, Values(3, e.i32(0)), pass,
                        /*unroll=*/8);
  expert = e.wrap(found[1]).min(experts - 1);
  tile = number - e.wrap(found[2]);
  rows = (number < e.wrap(found[0])).select(countRows(expert), e.i32(0));
  order = e.advance(routes, (getStart(expert).toI64() + (experts + 1)) * 4);
}

Int Route::getRow(Int row) const {
  return e.wrap(e.load(e.getI32Type(), e.advance(order, row.toI64() * 4)));
}

} // namespace diecast::emit
