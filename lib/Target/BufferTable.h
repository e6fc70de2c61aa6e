// Lists a schedule's buffers, and how each tensor sees one.

#ifndef DIECAST_LIB_TARGET_BUFFERTABLE_H
#define DIECAST_LIB_TARGET_BUFFERTABLE_H

#include "SizeTable.h"

namespace diecast {

class BufferTable {
public:
  using Shape = std::vector<schedule::SizeId>;

  BufferTable(std::vector<schedule::Buffer> &buffers, SizeTable &sizes)
      : buffers(buffers), sizes(sizes) {}

  /// Gives `value` a new buffer.
  schedule::BufferId define(mlir::Value value, Shape shape);
  schedule::BufferId defineStatic(mlir::Value value);

  /// Makes `value` a view of the buffer of `source`.
  void alias(mlir::Value value, mlir::Value source, Shape shape);

  /// Records the result of an op that moves no data: a reshape, an empty tensor
  /// or a size.
  void translate(mlir::Operation *op);

  /// False for an empty tensor, which only lends its shape.
  bool has(mlir::Value value) const {
    return tensors.at(value).buffer.has_value();
  }
  schedule::BufferId get(mlir::Value value) const {
    return *tensors.at(value).buffer;
  }
  Shape getShape(mlir::Value value) const { return tensors.at(value).shape; }

private:
  struct Tensor {
    std::optional<schedule::BufferId> buffer;
    Shape shape;
  };

  Shape getSizes(llvm::ArrayRef<mlir::OpFoldResult> extents);

  std::vector<schedule::Buffer> &buffers;
  SizeTable &sizes;
  llvm::DenseMap<mlir::Value, Tensor> tensors;
};

} // namespace diecast

#endif // DIECAST_LIB_TARGET_BUFFERTABLE_H
