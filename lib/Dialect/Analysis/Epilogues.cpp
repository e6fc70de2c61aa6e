// Finds the elementwise dispatch that can run as the last part of a product.

#include "diecast/Dialect/Analysis/Epilogues.h"

#include "diecast/Dialect/Analysis/Flatten.h"
#include "diecast/Dialect/Analysis/KernelSymbols.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace diecast;

/// Adds the ops that read `value`, as it is or reshaped.
static void findReaders(Value value, SetVector<Operation *> &readers) {
  for (Operation *user : value.getUsers())
    if (isReshape(user))
      findReaders(user->getResult(0), readers);
    else if (!isa<tensor::DimOp>(user))
      readers.insert(user);
}

/// Null unless one dispatch reads all of `values`, and no other op reads any.
static DispatchOp findOnlyReader(ValueRange values) {
  Operation *reader = nullptr;
  for (Value value : values) {
    SetVector<Operation *> readers;
    findReaders(value, readers);
    if (readers.size() != 1 || (reader && readers[0] != reader))
      return {};
    reader = readers[0];
  }
  return dyn_cast<DispatchOp>(reader);
}

/// The kernel's one op, if it computes each element of a float tensor from the
/// same element of others, and from nothing else.
static linalg::GenericOp getElementwiseOp(func::FuncOp kernel) {
  if (!kernel)
    return {};
  Operation *end = kernel.front().getTerminator();
  auto op = dyn_cast_if_present<linalg::GenericOp>(end->getPrevNode());
  if (!op || op->getNumResults() != 1 || !keepsOrder(op) ||
      !llvm::equal(op->getResults(), end->getOperands()) ||
      !op.getRegionOutputArgs()[0].use_empty() ||
      llvm::is_contained(op.getDpsInputs(), kernel.getArguments().back()) ||
      !llvm::all_of(kernel.getArguments(), [&](Value argument) {
        return hasPlainFloats(argument.getType()) &&
               llvm::is_contained(op->getOperands(), argument);
      }))
    return {};
  for (Operation &other : kernel.front().without_terminator())
    if (&other != op && !(isa<arith::ConstantOp>(other) &&
                          other.getResult(0).getType().isIntOrIndexOrFloat()))
      return {};
  for (Operation &step : op.getBody()->without_terminator())
    if (!isa<arith::ArithDialect, math::MathDialect>(step.getDialect()) &&
        !isa<RoundOp>(step))
      return {};
  return op;
}

std::optional<Epilogue> diecast::findEpilogue(ValueRange products,
                                              const SymbolTable &symbols) {
  DispatchOp dispatch = findOnlyReader(products);
  // In another block, it is the epilogue of a later product already.
  if (!dispatch || dispatch->getBlock() != products[0].getParentBlock())
    return std::nullopt;
  Epilogue found{
      dispatch, getElementwiseOp(findKernel(dispatch, symbols)), {}, {}};
  if (!found.op)
    return std::nullopt;

  SetVector<Value> sources(products.begin(), products.end());
  for (Value input : found.op.getDpsInputs()) {
    Value source = skipReshapes(
        dispatch->getOperand(cast<BlockArgument>(input).getArgNumber()));
    // A scalar has no axis to flatten.
    if (cast<ShapedType>(source.getType()).getRank() == 0)
      return std::nullopt;
    if (sources.insert(source))
      found.operands.push_back(source);
    found.positions.push_back(llvm::find(sources, source) - sources.begin());
  }
  return found;
}

Value Epilogue::build(OpBuilder &builder, ValueRange elements) const {
  IRMapping values;
  for (auto constant : op->getBlock()->getOps<arith::ConstantOp>())
    builder.clone(*constant, values);
  Block &body = op->getRegion(0).front();
  for (auto [argument, position] : llvm::zip(body.getArguments(), positions))
    values.map(argument, elements[position]);
  for (Operation &step : body.without_terminator())
    builder.clone(step, values);
  return values.lookup(body.getTerminator()->getOperand(0));
}

Value Epilogue::createDestination(OpBuilder &builder, Value product) const {
  Location loc = product.getLoc();
  Value like =
      product.getDefiningOp<DestinationStyleOpInterface>().getDpsInits()[0];
  Value count = arith::ConstantIndexOp::create(builder, loc, 1);
  for (int64_t axis : llvm::seq(cast<ShapedType>(like.getType()).getRank()))
    count = builder.createOrFold<arith::MulIOp>(
        loc, builder.createOrFold<tensor::DimOp>(loc, like, axis), count);
  return tensor::EmptyOp::create(builder, loc, ArrayRef(ShapedType::kDynamic),
                                 getElementTypeOrSelf(op->getResult(0)), count);
}

void Epilogue::replace(Value flat) const {
  OpBuilder builder(dispatch);
  dispatch->getResult(0).replaceAllUsesWith(
      unflatten(builder, flat, dispatch->getOperands().back()));
  dispatch->erase();
}

/// Adds to `ops` what must move ahead of `point` for `values` to be there.
static bool findMoves(ValueRange values, Operation *point,
                      SetVector<Operation *> &ops) {
  return llvm::all_of(values, [&](Value value) {
    Operation *op = value.getDefiningOp();
    if (!op || op->isBeforeInBlock(point) || ops.contains(op))
      return true;
    if (!(isa<CastOp, tensor::EmptyOp, tensor::DimOp>(op) || isReshape(op) ||
          isa<arith::ArithDialect>(op->getDialect())) ||
        !findMoves(op->getOperands(), point, ops))
      return false;
    ops.insert(op);
    return true;
  });
}

bool diecast::makeAvailable(ValueRange values, Operation *point) {
  SetVector<Operation *> ops;
  if (!findMoves(values, point, ops))
    return false;
  for (Operation *op : ops)
    op->moveBefore(point);
  return true;
}
