// Where a stored parameter's bytes are, in a host's function.

#ifndef DIECAST_CONVERSION_TOHOST_WEIGHT_H
#define DIECAST_CONVERSION_TOHOST_WEIGHT_H

#include "diecast/Dialect/IR/Dialect.h"
#include "diecast/Numerics/ShardLayout.h"

namespace diecast::host {

/// One form of a parameter, split by rows among `numShards` ranks.
struct Weight {
  enum class Place : uint8_t {
    /// `buffers` has every plane of the first shard, then of the next.
    Arguments,
    /// `buffers` has the planes of the caller's own shard, and cannot be read.
    OwnShard,
    /// `buffers` is the bytes of a group's all-gather, as `slot` lays them out.
    Gathered,
    /// It is whole, and `constants` has the values of `buffers`.
    Constant
  };

  /// Of one plane of one shard.
  struct Address {
    size_t buffer = 0;
    int64_t offset = 0;
  };

  Weight(const Encoding &encoding, int64_t rowStep, int64_t numShards);

  size_t getNumPlanes() const { return encoding.format.getNumPlanes(); }
  mlir::RankedTensorType getShardType(mlir::MLIRContext *context, size_t plane,
                                      int64_t shard) const;
  Address locate(size_t plane, int64_t shard) const;
  /// Whether `buffers` are simply the whole parameter's planes.
  bool isWhole() const { return numShards == 1; }

  /// The fp32 value at a position of the whole parameter.
  mlir::Value read(mlir::ImplicitLocOpBuilder &b,
                   mlir::ValueRange position) const;

  Encoding encoding;
  int64_t rowStep;
  int64_t numShards;
  ShardLayout::Slot slot;
  /// From one rank's part of the gathered bytes to the next's.
  int64_t stride = 0;
  Place place = Place::Arguments;
  llvm::SmallVector<mlir::Value> buffers;
  llvm::SmallVector<mlir::DenseElementsAttr> constants;
  mlir::StringAttr name;

private:
  mlir::Value readEntry(mlir::ImplicitLocOpBuilder &b, size_t plane,
                        llvm::SmallVector<mlir::Value> indices) const;
  mlir::Value readGathered(mlir::ImplicitLocOpBuilder &b, size_t plane,
                           mlir::Value shard, mlir::ValueRange indices) const;
};

/// `type`, with another extent on its first axis.
mlir::RankedTensorType withRows(mlir::RankedTensorType type, int64_t rows);

/// By the stored values of one function.
using Weights = llvm::DenseMap<mlir::Value, std::shared_ptr<const Weight>>;

} // namespace diecast::host

#endif // DIECAST_CONVERSION_TOHOST_WEIGHT_H
