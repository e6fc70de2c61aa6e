// Reads a parameter through the table of its shards' addresses.

#ifndef DIECAST_CONVERSION_TOGPU_EMIT_SHARDTABLE_H
#define DIECAST_CONVERSION_TOGPU_EMIT_SHARDTABLE_H

#include "ToGPU/Emit/Choice.h"
#include "ToGPU/Emit/Kernel.h"

namespace diecast::emit {

/// Sees the parameter as a matrix of its rows. Rows are i32, and must exist.
class ShardTable {
public:
  /// Adds the kernel's arguments for a parameter, whose first `rowAxes` count
  /// the matrix's rows.
  ShardTable(Kernel &kernel, Encoding encoding, int64_t rowAxes = 1);
  /// The chosen one of `tables`, whose parameters agree in format and columns.
  ShardTable(llvm::ArrayRef<ShardTable> tables, const Choice &choice);

  Format getFormat() const { return parameters[0].encoding.format; }
  int64_t getPitch() const;
  /// The first row that this rank owns.
  Int getLocalRow() const { return localRow; }
  Int getShard(Int row) const { return row / rowsPerShard; }
  Int getRowInShard(Int row) const { return row % rowsPerShard; }

  /// Waits until a row, or rows `first` to `last`, have arrived, or else fails
  /// the run. Their data and scales may be read only afterwards.
  void await(Int row) const { awaitShard(getShard(row)); }
  void await(Int first, Int last) const;
  /// Whether a row is read from a copy, which has a flag.
  Int isStaged(Int row) const;

  mlir::Value getRowAddress(Int row) const;
  /// The scale of an element as it is stored, for `widenScale`.
  mlir::Value loadScale(Int row, Int column) const;

private:
  struct Parameter {
    Encoding encoding;
    /// 0 for a scalar.
    size_t rowAxes = 1;
  };

  mlir::Value loadField(Int shard, int64_t offset) const;
  void awaitShard(Int shard) const;

  Kernel &e;
  /// Each parameter that this may be, and which it is.
  std::vector<Parameter> parameters;
  Choice choice;
  mlir::Value shards;
  Int rowsPerShard;
  Int localRow;
  Int epoch;
};

} // namespace diecast::emit

#endif // DIECAST_CONVERSION_TOGPU_EMIT_SHARDTABLE_H
