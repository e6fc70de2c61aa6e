// Fuses an embedding's cast with the lookup of its rows.

#include "Fuse/Fusions.h"

#include "Fuse/GemmForm.h"
#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/Analysis/Program.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"

using namespace mlir;
using namespace diecast;

/// Collects the ops of `body` that compute `value`, in order. Fails if it
/// varies along the last loop, which walks a row.
static LogicalResult sliceRow(linalg::GenericOp op, Value value,
                              SetVector<Operation *> &slice) {
  unsigned last = op.getNumLoops() - 1;
  if (value.getParentBlock() != op.getBody())
    return success();
  if (auto element = dyn_cast<BlockArgument>(value))
    return failure(op.getMatchingIndexingMap(op.getMatchingOpOperand(element))
                       .isFunctionOfDim(last));
  Operation *source = value.getDefiningOp();
  if (slice.contains(source))
    return success();
  if (auto index = dyn_cast<linalg::IndexOp>(source);
      index && index.getDim() == last)
    return failure();
  if (source->getNumRegions() > 0)
    return failure();
  for (Value operand : source->getOperands())
    if (failed(sliceRow(op, operand, slice)))
      return failure();
  slice.insert(source);
  return success();
}

/// The row that `op` reads at each position of its loops but the last.
static Value createIndices(OpBuilder &builder, linalg::GenericOp op, Value row,
                           ArrayRef<Operation *> slice) {
  Location loc = op.getLoc();
  unsigned rank = op.getNumLoops() - 1;
  SmallVector<Value> inputs;
  SmallVector<Value> elements;
  SmallVector<AffineMap> maps;
  for (OpOperand *input : op.getDpsInputOperands()) {
    AffineMap map = op.getMatchingIndexingMap(input);
    if (map.isFunctionOfDim(rank))
      continue;
    inputs.push_back(input->get());
    elements.push_back(op.getMatchingBlockArgument(input));
    maps.push_back(AffineMap::get(rank, 0, map.getResults(), op.getContext()));
  }
  maps.push_back(builder.getMultiDimIdentityMap(rank));
  auto sizes = tensor::getMixedSizes(builder, loc, op.getDpsInits()[0]);
  Value empty = tensor::EmptyOp::create(
      builder, loc, ArrayRef(sizes).drop_back(), builder.getI64Type());
  return linalg::GenericOp::create(
             builder, loc, empty.getType(), inputs, empty, maps,
             ArrayRef(op.getIteratorTypesArray()).drop_back(),
             [&](OpBuilder &nested, Location, ValueRange arguments) {
               IRMapping values;
               values.map(elements, arguments.drop_back());
               for (Operation *step : slice)
                 nested.clone(*step, values);
               Value index = nested.createOrFold<arith::IndexCastOp>(
                   loc, nested.getI64Type(), values.lookupOrDefault(row));
               linalg::YieldOp::create(nested, loc, index);
             })
      .getResult(0);
}

/// Erases the front end's checks that the row lies in the table, which the
/// lookup makes with a better message.
static void eraseRowChecks(linalg::GenericOp op, Value row, int64_t rows) {
  auto conversion = row.getDefiningOp<arith::IndexCastOp>();
  for (auto check : llvm::make_early_inc_range(op.getOps<cf::AssertOp>())) {
    auto test = check.getArg().getDefiningOp<arith::CmpIOp>();
    if (!test || (test.getLhs() != row &&
                  (!conversion || test.getLhs() != conversion.getIn())))
      continue;
    std::optional<int64_t> bound = getConstantIntValue(test.getRhs());
    if ((test.getPredicate() == arith::CmpIPredicate::sge && bound == 0) ||
        (test.getPredicate() == arith::CmpIPredicate::slt && bound == rows))
      check.erase();
  }
}

Fusion diecast::fuseLookup(CastOp cast, OpOperand &table) {
  SmallVector<Operation *> chain = getViewChain(table.get());
  if (cast.getType().getRank() != 2 ||
      !llvm::all_of(chain, llvm::IsaPred<RoundOp>))
    return {nullptr, "its rows are not rows of the stored matrix"};
  auto extract = dyn_cast<tensor::ExtractOp>(table.getOwner());
  auto op = dyn_cast<linalg::GenericOp>(table.getOwner()->getParentOp());
  auto column = extract
                    ? extract.getIndices()[1].getDefiningOp<linalg::IndexOp>()
                    : nullptr;
  SetVector<Operation *> slice;
  if (!op || !column || column.getDim() != op.getNumLoops() - 1 ||
      op.getNumResults() != 1 ||
      !op.getIndexingMapsArray().back().isIdentity() ||
      op.getStaticLoopRanges().back() != cast.getType().getDimSize(1) ||
      failed(sliceRow(op, extract.getIndices()[0], slice)))
    return {nullptr, "the lookup does not copy whole rows along its last axis"};

  OpBuilder builder(op);
  Value row = extract.getIndices()[0];
  Value indices = createIndices(builder, op, row, slice.getArrayRef());
  Value destination =
      createGemmDestination(builder, op.getDpsInits()[0],
                            builder.getIndexAttr(cast.getType().getDimSize(1)),
                            getElementTypeOrSelf(cast));
  auto lookup =
      LookupOp::create(builder, getScopedLocation(op), destination.getType(),
                       cast.getSource(), indices, destination);
  Value rows = lookup;
  for (Operation *round : chain)
    rows = convert(builder, rows, getElementTypeOrSelf(round->getResult(0)));

  // The rest of the body goes on with the rows as one more input.
  unsigned position = op.getNumDpsInputs();
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  maps.push_back(maps.back());
  op.getInputsMutable().append(rows);
  op.setIndexingMapsAttr(builder.getAffineMapArrayAttr(maps));
  op->removeAttr(linalg::LinalgDialect::kMemoizedIndexingMapsAttrName);
  extract.replaceAllUsesWith(
      op.getBody()->insertArgument(position, extract.getType(), op.getLoc()));
  extract.erase();
  eraseRowChecks(op, row, cast.getType().getDimSize(0));
  return {lookup, {}};
}
