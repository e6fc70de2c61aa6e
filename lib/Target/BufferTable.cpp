// Lists a schedule's buffers, and how each tensor sees one.

#include "BufferTable.h"

#include "diecast/Dialect/IR/Dialect.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace diecast;

using schedule::BufferId;

BufferId BufferTable::define(Value value, Shape shape) {
  BufferId buffer = buffers.size();
  buffers.push_back({*getDType(value.getType()), sizes.getProduct(shape)});
  tensors[value] = {buffer, std::move(shape)};
  return buffer;
}

BufferId BufferTable::defineStatic(Value value) {
  Shape shape;
  for (int64_t size : cast<ShapedType>(value.getType()).getShape())
    shape.push_back(sizes.getConstant(size));
  return define(value, shape);
}

void BufferTable::alias(Value value, Value source, Shape shape) {
  Tensor view{tensors.at(source).buffer, std::move(shape)};
  tensors[value] = std::move(view);
}

BufferTable::Shape BufferTable::getSizes(ArrayRef<OpFoldResult> extents) {
  Shape shape;
  for (OpFoldResult extent : extents)
    shape.push_back(sizes.get(extent));
  return shape;
}

void BufferTable::translate(Operation *op) {
  TypeSwitch<Operation *>(op)
      .Case([&](tensor::DimOp dim) {
        sizes.set(dim, getShape(dim.getSource())[*dim.getConstantIndex()]);
      })
      .Case([&](tensor::EmptyOp empty) {
        tensors[empty] = {std::nullopt, getSizes(empty.getMixedSizes())};
      })
      .Case([&](tensor::CastOp view) {
        alias(view, view.getSource(), getShape(view.getSource()));
      })
      .Case([&](tensor::CollapseShapeOp view) {
        Shape source = getShape(view.getSrc()), shape;
        for (ReassociationIndices &group : view.getReassociationIndices())
          shape.push_back(
              sizes.getProduct(ArrayRef(source).slice(group[0], group.size())));
        alias(view, view.getSrc(), shape);
      })
      .Case([&](tensor::ExpandShapeOp view) {
        alias(view, view.getSrc(), getSizes(view.getMixedOutputShape()));
      })
      .Default([&](Operation *other) { sizes.translate(other); });
}
