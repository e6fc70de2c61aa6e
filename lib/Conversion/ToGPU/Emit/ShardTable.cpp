// Reads a parameter through the table of its shards' addresses.

#include "ToGPU/Emit/ShardTable.h"

#include "diecast/Artifact/GpuABI.h"

using namespace mlir;

namespace diecast::emit {

using gpuabi::Shard;
using gpuabi::Status;

constexpr int64_t pollNanoseconds = 200;

ShardTable::ShardTable(Kernel &kernel, Encoding encoding, int64_t rowAxes)
    : e(kernel), choice(e, e.i32(0)), shards(e.addPointer()),
      rowsPerShard(e.addInteger().toI32()), localRow(e.addInteger().toI32()),
      epoch(e.addInteger().toI32()) {
  // The arguments count positions of axis 0.
  for (int64_t axis = 1; axis < rowAxes; ++axis) {
    rowsPerShard = rowsPerShard * encoding.shape[axis];
    localRow = localRow * encoding.shape[axis];
  }
  size_t axes = std::min<size_t>(encoding.shape.size(), rowAxes);
  parameters.push_back({std::move(encoding), axes});
}

ShardTable::ShardTable(ArrayRef<ShardTable> tables, const Choice &choice)
    : e(tables[0].e), choice(choice),
      shards(choice.pick(tables, std::mem_fn(&ShardTable::shards))) {
  for (const ShardTable &table : tables)
    parameters.push_back(table.parameters[0]);
  for (Int ShardTable::*field :
       {&ShardTable::rowsPerShard, &ShardTable::localRow, &ShardTable::epoch})
    this->*field = e.wrap(choice.pick(tables, std::mem_fn(field)));
}

int64_t ShardTable::getPitch() const {
  const auto &[encoding, rowAxes] = parameters[0];
  return countBytes(
      encoding.format.element,
      llvm::product_of(ArrayRef(encoding.shape).drop_front(rowAxes)));
}

Value ShardTable::loadField(Int shard, int64_t offset) const {
  Value field = e.advance(shards, shard * int64_t(sizeof(Shard)) + offset);
  auto load = LLVM::LoadOp::create(e, e.getGlobalPointerType(), field, 8);
  load.setInvariant(true);
  return load;
}

void ShardTable::awaitShard(Int shard) const {
  Value flag = loadField(shard, offsetof(Shard, ready));
  Int address = e.wrap(LLVM::PtrToIntOp::create(e, e.getI64Type(), flag));
  auto isLate = [&] {
    auto load = LLVM::LoadOp::create(e, e.getI32Type(), flag, 4);
    load.setOrdering(LLVM::AtomicOrdering::acquire);
    return e.wrap(load) - epoch < 0;
  };
  auto loadStatus = [&](int64_t offset) {
    return e.wrap(
        e.load(e.getI64Type(), e.getStatusField(offset), /*isVolatile=*/true));
  };

  e.when(!address.equals(0), [&] {
    Int start = e.target.readClock(e);
    e.repeat([&] {
      Int waits = isLate();
      return e.wrap(e.whenOr(waits, waits, [&] {
        e.target.sleep(e, pollNanoseconds);
        Int hasTime = e.target.readClock(e) - start <
                      loadStatus(offsetof(Status, timeoutNanoseconds));
        e.when(!hasTime,
               [&] { e.fail("a shard of the weight did not arrive in time"); });
        // After one failure, no other block sits out the whole time again.
        return hasTime &
               loadStatus(offsetof(Status, failure)).equals(Status::noFailure);
      }));
    });
  });
}

Int ShardTable::isStaged(Int row) const {
  Value flag = loadField(getShard(row), offsetof(Shard, ready));
  return !e.wrap(LLVM::PtrToIntOp::create(e, e.getI64Type(), flag)).equals(0);
}

void ShardTable::await(Int first, Int last) const {
  e.loop(getShard(first), getShard(last) + 1, 1,
         [&](Int shard) { awaitShard(shard); });
}

Value ShardTable::getRowAddress(Int row) const {
  return e.advance(loadField(getShard(row), offsetof(Shard, data)),
                   getRowInShard(row).toI64() * getPitch());
}

/// What a position along `axes` of the parameter, counted in row-major order,
/// adds to the index of its scale.
static Int findScale(const Encoding &encoding, llvm::iota_range<size_t> axes,
                     Int position) {
  std::vector<int64_t> counts = encoding.getScaleShape();
  Int index = position.like(0).toI64();
  for (size_t axis : llvm::reverse(axes)) {
    int64_t extent = encoding.shape[axis];
    int64_t stride = llvm::product_of(ArrayRef(counts).drop_front(axis + 1));
    if (counts[axis] > 1)
      index = index + ((axis == 0 ? position : position % extent) /
                       encoding.group[axis])
                              .toI64() *
                          stride;
    position = position / extent;
  }
  return index;
}

Value ShardTable::loadScale(Int row, Int column) const {
  // The row's and the column's terms are picked apart, so that in a loop along
  // one axis the other's pick stays outside the loop.
  auto find = [&](bool isRow, Int position) {
    return e.wrap(choice.pick(parameters, [&](const Parameter &parameter) {
      const auto &[encoding, rowAxes] = parameter;
      size_t rank = encoding.shape.size();
      return findScale(encoding,
                       isRow ? llvm::seq(rowAxes) : llvm::seq(rowAxes, rank),
                       position);
    }));
  };
  Int index = find(/*isRow=*/true, getRowInShard(row));
  index = index + find(/*isRow=*/false, column);
  Value scales = loadField(getShard(row), offsetof(Shard, scales));
  DType type = getFormat().getOnlyScale().type;
  Value address = e.advance(scales, countBytes(type, index));
  return e.wrap(e.load(e.getIntegerType(getBitWidth(type)), address)).toI32();
}

} // namespace diecast::emit
