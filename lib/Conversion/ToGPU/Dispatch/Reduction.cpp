// Recognises reductions that threads can share, and combines their parts.

#include "ToGPU/Dispatch/Reduction.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace diecast;
using namespace diecast::dispatch;

using Values = Reduction::Values;

/// Null unless `op` can be reordered.
static TypedAttr getIdentity(Operation *op) {
  Type type = op->getResult(0).getType();
  if (auto real = dyn_cast<FloatType>(type)) {
    const llvm::fltSemantics &format = real.getFloatSemantics();
    auto constant = [&](const APFloat &value) -> TypedAttr {
      return FloatAttr::get(type, value);
    };
    if (isa<arith::MaximumFOp, arith::MinimumFOp>(op))
      return constant(APFloat::getInf(format, isa<arith::MaximumFOp>(op)));
    if (isa<arith::MaxNumFOp, arith::MinNumFOp>(op))
      return constant(APFloat::getQNaN(format));
    // The roundings of a narrow sum are part of its meaning.
    if (real.getWidth() < 32)
      return {};
    if (isa<arith::AddFOp>(op))
      return constant(APFloat::getZero(format, /*Negative=*/true));
    return isa<arith::MulFOp>(op) ? constant(APFloat::getOne(format))
                                  : TypedAttr();
  }
  unsigned width = type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
  auto constant = [&](const APInt &value) -> TypedAttr {
    return IntegerAttr::get(type, value);
  };
  if (isa<arith::AddIOp, arith::OrIOp, arith::XOrIOp, arith::MaxUIOp>(op))
    return constant(APInt::getZero(width));
  if (isa<arith::AndIOp, arith::MinUIOp>(op))
    return constant(APInt::getAllOnes(width));
  if (isa<arith::MaxSIOp>(op))
    return constant(APInt::getSignedMinValue(width));
  if (isa<arith::MinSIOp>(op))
    return constant(APInt::getSignedMaxValue(width));
  return isa<arith::MulIOp>(op) ? constant(APInt(width, 1)) : TypedAttr();
}

/// Finds the op of `next = op(sum, x)` or of `next = c ? op(sum, x) : sum`,
/// where nothing else depends on `sum`.
static Operation *findCombiner(BlockArgument sum, Value next) {
  unsigned uses = 1;
  if (auto choice = next.getDefiningOp<arith::SelectOp>();
      choice && next.hasOneUse() &&
      (choice.getTrueValue() == sum || choice.getFalseValue() == sum)) {
    next = choice.getTrueValue() == sum ? choice.getFalseValue()
                                        : choice.getTrueValue();
    ++uses;
  }
  Operation *op = next.getDefiningOp();
  bool combines = op && next.hasOneUse() && sum.hasNUses(uses) &&
                  llvm::is_contained(op->getOperands(), sum) && getIdentity(op);
  return combines ? op : nullptr;
}

std::optional<Reduction> Reduction::match(linalg::LinalgOp op) {
  Reduction reduction;
  for (auto [sum, next] : llvm::zip(op.getRegionOutputArgs(),
                                    op.getBlock()->back().getOperands())) {
    reduction.combiners.push_back(findCombiner(sum, next));
    if (!reduction.combiners.back())
      return std::nullopt;
  }
  return reduction;
}

Values Reduction::createIdentities(ImplicitLocOpBuilder &b) const {
  return llvm::map_to_vector(combiners, [&](Operation *op) -> Value {
    return arith::ConstantOp::create(b, getIdentity(op));
  });
}

Values Reduction::combine(ImplicitLocOpBuilder &b, ValueRange lhs,
                          ValueRange rhs) const {
  Values results;
  for (auto [op, left, right] : llvm::zip(combiners, lhs, rhs))
    results.push_back(b.create(b.getLoc(), op->getName().getIdentifier(),
                               {left, right}, left.getType())
                          ->getResult(0));
  return results;
}

/// The `value` of the lane whose number differs from this one's by `bit`.
static Value exchange(ImplicitLocOpBuilder &b, const emit::TargetInfo &target,
                      Value value, int64_t bit) {
  Type type = value.getType();
  Type i32 = b.getI32Type();
  if (type.isIndex())
    return arith::IndexCastOp::create(
        b, type,
        exchange(b, target,
                 arith::IndexCastOp::create(b, b.getI64Type(), value), bit));
  unsigned width = type.getIntOrFloatBitWidth();
  if (isa<FloatType>(type))
    return arith::BitcastOp::create(
        b, type,
        exchange(b, target,
                 arith::BitcastOp::create(b, b.getIntegerType(width), value),
                 bit));
  if (width < 32)
    return arith::TruncIOp::create(
        b, type,
        exchange(b, target, arith::ExtUIOp::create(b, i32, value), bit));
  if (width > 32) {
    auto exchangeLow = [&](Value bits) {
      return arith::ExtUIOp::create(
          b, type,
          exchange(b, target, arith::TruncIOp::create(b, i32, bits), bit));
    };
    Value half = arith::ConstantIntOp::create(b, 32, width);
    Value low = exchangeLow(value);
    Value high = exchangeLow(arith::ShRUIOp::create(b, value, half));
    return arith::OrIOp::create(b, low, arith::ShLIOp::create(b, high, half));
  }
  return target.shuffleXor(b, value, bit);
}

Values Reduction::combineWarp(ImplicitLocOpBuilder &b,
                              const emit::TargetInfo &target,
                              Values parts) const {
  for (int64_t bit = target.chip.warpSize / 2; bit > 0; bit /= 2)
    parts = combine(b, parts, llvm::map_to_vector(parts, [&](Value part) {
                      return exchange(b, target, part, bit);
                    }));
  return parts;
}

Values Reduction::combineBlock(ImplicitLocOpBuilder &b, Kernel &kernel,
                               Value thread, ValueRange totals) const {
  auto constant = [&](int64_t value) -> Value {
    return arith::ConstantIndexOp::create(b, value);
  };
  int64_t warpSize = kernel.target->chip.warpSize;
  int64_t numWarps = nestThreads / warpSize;
  Values slots;
  for (Value total : totals)
    slots.push_back(
        createSharedArray(b, kernel, MemRefType::get(numWarps, total.getType()),
                          "totals", /*alignment=*/16));
  Value warp = arith::DivUIOp::create(b, thread, constant(warpSize));
  Value lane = arith::RemUIOp::create(b, thread, constant(warpSize));
  scf::IfOp::create(
      b, arith::CmpIOp::create(b, arith::CmpIPredicate::eq, lane, constant(0)),
      [&](OpBuilder &, Location) {
        for (auto [total, slot] : llvm::zip(totals, slots))
          memref::StoreOp::create(b, total, slot, warp);
        scf::YieldOp::create(b);
      });
  kernel.target->synchronizeBlock(b);
  auto read = [&](int64_t position) {
    return llvm::map_to_vector(slots, [&](Value slot) -> Value {
      return memref::LoadOp::create(b, slot, constant(position));
    });
  };
  Values sums = read(0);
  for (int64_t position : llvm::seq<int64_t>(1, numWarps))
    sums = combine(b, sums, read(position));
  // The block's next output reuses the slots.
  kernel.target->synchronizeBlock(b);
  return sums;
}
