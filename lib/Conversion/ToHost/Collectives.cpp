// Lowers gathers and reductions to the collectives of upstream's shard dialect.

#include "ToHost/Entry.h"

#include "FloatBits.h"
#include "ToLinalg/Planes.h"
#include "diecast/Artifact/GpuABI.h"
#include "diecast/Dialect/Analysis/Builders.h"
#include "mlir/Dialect/Shard/IR/ShardOps.h"
#include "mlir/Dialect/Tensor/Utils/Utils.h"

using namespace mlir;

namespace diecast::host {

LogicalResult declareGrid(Entry &entry, StringRef grid) {
  Operation *existing = entry.symbols.lookup(grid);
  if (!existing) {
    OpBuilder apart(entry.function.getContext());
    entry.symbols.add(shard::GridOp::create(apart, entry.function.getLoc(),
                                            grid, ArrayRef(entry.ranks)));
    return success();
  }
  auto op = dyn_cast<shard::GridOp>(existing);
  if (op && ShapedType::isStaticShape(op.getShape()) &&
      llvm::product_of(op.getShape()) == entry.ranks)
    return success();
  return emitError(existing->getLoc())
         << "expected '" << grid << "' to be a shard.grid of " << entry.ranks
         << " processes; name another with the option grid";
}

static SmallVector<shard::GridAxis> getAllAxes(Entry &entry, StringRef grid) {
  auto op = cast<shard::GridOp>(entry.symbols.lookup(grid));
  return llvm::to_vector(llvm::seq<shard::GridAxis>(op.getRank()));
}

/// `tensor`, with zeros after it up to `rows` on its first axis.
static Value padRows(ImplicitLocOpBuilder &b, Value tensor, int64_t rows) {
  auto type = cast<RankedTensorType>(tensor.getType());
  if (type.getDimSize(0) == rows)
    return tensor;
  Value zero =
      arith::ConstantOp::create(b, b.getZeroAttr(type.getElementType()));
  return tensor::createPadHighOp(withRows(type, rows), tensor, zero,
                                 /*nofold=*/false, b.getLoc(), b);
}

static Value flatten(ImplicitLocOpBuilder &b, Value tensor) {
  int64_t rank = cast<ShapedType>(tensor.getType()).getRank();
  return b.createOrFold<tensor::CollapseShapeOp>(
      tensor, ArrayRef<ReassociationIndices>(
                  llvm::to_vector<2>(llvm::seq<int64_t>(rank))));
}

/// The bytes of a plane, as they lie in a little-endian machine's memory.
static Value getBytes(ImplicitLocOpBuilder &b, Value plane) {
  auto type = cast<RankedTensorType>(plane.getType());
  unsigned width = type.getElementTypeBitWidth();
  Value entries = flatten(b, plane);
  if (width == 8)
    return entries;
  Value empty = tensor::EmptyOp::create(
      b, ArrayRef<int64_t>{type.getNumElements(), width / 8}, b.getI8Type());
  auto split = [&](ImplicitLocOpBuilder &in, ValueRange entry) -> Value {
    Type integer = in.getIntegerType(width);
    Value bits = arith::BitcastOp::create(in, integer, entry[0]);
    Value byte =
        arith::IndexCastOp::create(in, integer, linalg::IndexOp::create(in, 1));
    Value shift = arith::MulIOp::create(
        in, byte, arith::ConstantIntOp::create(in, integer, 8));
    return arith::TruncIOp::create(in, in.getI8Type(),
                                   arith::ShRUIOp::create(in, bits, shift));
  };
  return flatten(b, fillElements(b, empty, entries,
                                 b.getMultiDimIdentityMap(2).getMajorSubMap(1),
                                 split));
}

bool lowerGather(Entry &entry, GatherWaitOp wait, StringRef grid) {
  auto start = wait.getToken().getDefiningOp<GatherStartOp>();
  SmallVector<std::shared_ptr<Weight>> members;
  std::vector<Encoding> encodings;
  std::vector<int64_t> rowSteps;
  for (auto [shard, whole] : llvm::zip(start.getShards(), wait.getResults())) {
    std::shared_ptr<const Weight> weight = entry.weights.at(shard);
    if (weight->place == Weight::Place::OwnShard) {
      weight = members.emplace_back(std::make_shared<Weight>(*weight));
      encodings.push_back(weight->encoding);
      rowSteps.push_back(weight->rowStep);
    }
    entry.weights[whole] = weight;
  }
  if (members.empty())
    return false;

  // It goes where the gather starts, so that a host can overlap it with work.
  ImplicitLocOpBuilder b(start.getLoc(), start);
  ShardLayout layout(encodings, rowSteps, entry.ranks, gpuabi::shardAlignment);
  SmallVector<Value> pieces;
  for (auto [position, weight] : llvm::enumerate(members)) {
    weight->slot = layout.getSlot(position);
    const std::vector<int64_t> &offsets = weight->slot.offsets;
    for (auto [plane, buffer] : llvm::enumerate(weight->buffers))
      pieces.push_back(
          padRows(b, getBytes(b, buffer), offsets[plane + 1] - offsets[plane]));
  }
  Value gathered = shard::AllGatherOp::create(
      b, RankedTensorType::get(layout.getStride() * entry.ranks, b.getI8Type()),
      grid, getAllAxes(entry, grid),
      b.createOrFold<tensor::ConcatOp>(/*dim=*/0, pieces), APInt(64, 0));
  for (const std::shared_ptr<Weight> &weight : members) {
    weight->place = Weight::Place::Gathered;
    weight->buffers = {gathered};
    weight->stride = layout.getStride();
  }
  return true;
}

/// The sum over all ranks, in fp32, of this rank's rows of `gradient`.
static Value sumOverRanks(ImplicitLocOpBuilder &b, Entry &entry,
                          const Weight &weight, Value gradient,
                          StringRef grid) {
  auto type = cast<RankedTensorType>(gradient.getType()).clone(b.getF32Type());
  SmallVector<shard::GridAxis> axes = getAllAxes(entry, grid);
  if (weight.isWhole())
    return shard::AllReduceOp::create(b, type, grid, axes, gradient,
                                      shard::ReductionKind::Sum);
  int64_t rows = weight.slot.getNumRows(0);
  return shard::ReduceScatterOp::create(
      b, withRows(type, rows), grid, axes,
      padRows(b, gradient, rows * entry.ranks), shard::ReductionKind::Sum,
      APInt(64, 0));
}

void lowerReduction(Entry &entry, ReduceWaitOp wait,
                    ArrayRef<Parameter> parameters, StringRef grid) {
  auto start = wait.getToken().getDefiningOp<ReduceStartOp>();
  ImplicitLocOpBuilder b(start.getLoc(), start);
  for (auto [name, gradient, result] :
       llvm::zip(start.getParameters().getAsValueRange<StringAttr>(),
                 start.getGradients(), wait.getResults())) {
    Value mean = gradient;
    if (entry.ranks > 1) {
      const Parameter *parameter =
          llvm::find_if(parameters, [&](const Parameter &each) {
            return each.names.front() == name;
          });
      mean = sumOverRanks(b, entry, *entry.weights.at(parameter->argument),
                          gradient, grid);
      Value count = arith::ConstantOp::create(
          b, DenseElementsAttr::get(cast<ShapedType>(mean.getType()),
                                    float(entry.ranks)));
      mean = arith::DivFOp::create(b, mean, count);
    }
    DType storage =
        cast<StoredType>(result.getType()).getEncoding().format.element;
    result.replaceAllUsesWith(
        convert(b, mean, getFloatType(b.getContext(), storage)));
  }
}

} // namespace diecast::host
