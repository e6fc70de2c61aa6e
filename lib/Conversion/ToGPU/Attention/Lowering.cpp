// Rewrites attention as launches of generated kernels.

#include "ToGPU/Attention/Lowering.h"

#include "ToGPU/Attention/Attention.h"
#include "ToGPU/Emit/StepBuilder.h"
#include "diecast/Dialect/Analysis/AttentionDepths.h"
#include "diecast/Dialect/IR/Dialect.h"
#include "diecast/Numerics/AttentionLayout.h"
#include "diecast/Support/Text.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/Support/ScopedPrinter.h"

using namespace mlir;

namespace diecast::emit::attention {

namespace {

/// The tensors of an op, in the order of its layouts.
enum Role : uint8_t { Query, Key, ValueRows, Result, Mask };

/// The sizes of one op, as arithmetic in the entry function.
class Extents {
public:
  Extents(StepBuilder &e, AttentionOp op)
      : e(e), tensors{op.getQuery(), op.getKey(), op.getValue(), op.getInit()},
        layouts(op.getLayouts().getAsValueRange<StringAttr>()) {
    if (op.getMask())
      tensors.push_back(op.getMask());
    batch = get(Result, 'b');
    heads = get(Result, 'h');
    keyHeads = get(layouts[Key].contains('h') ? Key : ValueRows, 'h');
    group = heads / keyHeads.max(1);
    queries = get(Result, 'q');
    keys = get(Key, 'k');
  }

  Operand describe(Role role) const {
    return {*getDType(tensors[role].getType()), layouts[role]};
  }

  /// No shapes can then make a kernel read out of bounds.
  void check(const Attention &attention) const {
    Int agree = (group * keyHeads).equals(heads);
    for (auto [role, layout] : llvm::enumerate(layouts)) {
      Int ownHeads = role == Key || role == ValueRows ? keyHeads : heads;
      AttentionExtents<Int> wanted{.one = keys.like(1),
                                   .batch = batch,
                                   .heads = ownHeads,
                                   .queries = queries,
                                   .keys = keys,
                                   .depth = keys.like(attention.depth),
                                   .valueDepth =
                                       keys.like(attention.valueDepth)};
      for (auto [axis, letter] : llvm::enumerate(layout))
        agree = agree & getAxis(role, axis).equals(wanted[letter]);
    }
    require(agree, "the sizes of attention's operands do not match");
    require((queries * heads).max(keys) <= longestAxis,
            concat("on a GPU, attention takes up to ", longestAxis,
                   " keys, and as many queries in all heads together"));
  }

  Int batch, heads, keyHeads, group, queries, keys;

private:
  Int getAxis(size_t role, int64_t axis) const {
    return e.getExtent(tensors[role], axis);
  }

  Int get(Role role, char letter) const {
    size_t axis = layouts[role].find(letter);
    return axis == StringRef::npos ? e.index(1) : getAxis(role, axis);
  }

  void require(Int condition, StringRef message) const {
    if (condition.getConstant().value_or(0) == 0)
      cf::AssertOp::create(e, condition, message);
  }

  StepBuilder &e;
  Values tensors;
  SmallVector<StringRef> layouts;
};

class Lowering {
public:
  Lowering(gpu::GPUModuleOp module, const TargetInfo &target)
      : e(module, target), chip(target.chip) {}

  LogicalResult lower(AttentionOp op) {
    std::optional<AttentionDepths> depths =
        findGpuDepths(op.getQuery(), op.getKey(), op.getValue(), op.getInit());
    if (!depths)
      return op.emitOpError("needs static depths from 1 to ")
             << deepestGpuHead
             << " on a GPU; run diecast-schedule without cpu-steps";
    e.setLoc(op.getLoc());
    e.setInsertionPoint(op);
    Extents extents(e, op);
    Attention attention = describe(op, extents, *depths);
    extents.check(attention);
    op.replaceAllUsesWith(launch(op, attention, extents));
    op.erase();
    return success();
  }

private:
  Attention describe(AttentionOp op, const Extents &extents,
                     AttentionDepths depths) const {
    DType compute = *getDType(op.getCompute());
    auto getKnown = [](Int size) {
      return size.getConstant().value_or(ShapedType::kDynamic);
    };
    return {.query = extents.describe(Query),
            .key = extents.describe(Key),
            .value = extents.describe(ValueRows),
            .result = extents.describe(Result),
            .mask = op.getMask() ? std::optional(extents.describe(Mask))
                                 : std::nullopt,
            .batch = getKnown(extents.batch),
            .keyHeads = getKnown(extents.keyHeads),
            .group = getKnown(extents.group),
            .depth = depths.key,
            .valueDepth = depths.value,
            .scale = op.getScale().convertToFloat(),
            .compute = compute,
            .scores = *getDType(op.getScores()),
            .causal = op.getCausal(),
            .hasWindow = bool(op.getWindow()),
            .safe = op.getSafe(),
            .instruction =
                chip.findInstruction(gpuabi::Engine::Warp, compute, compute)};
  }

  /// Ops that differ only in their lengths share a kernel.
  Attribute getKernel(AttentionOp op, const Attention &attention,
                      const Tiling &tiling) {
    SmallVector<Attribute> traits{
        op->getPropertiesAsAttribute(),
        e.getDenseI64ArrayAttr(
            {attention.batch, attention.keyHeads, attention.group,
             attention.depth, attention.valueDepth, tiling.tile.countRows()})};
    for (Type type : op->getOperandTypes())
      traits.push_back(TypeAttr::get(getElementTypeOrSelf(type)));
    std::string key = llvm::to_string(e.getArrayAttr(traits));
    return e.getKernel(concat("attention", tiling.tile.countRows(), "_"), key,
                       tiling.threads, [&](Kernel &kernel) {
                         kernel.setResidentBlocks(tiling.tile.residentBlocks);
                         emitAttention(kernel, attention, tiling);
                       });
  }

  /// The row count picks a tile when the model runs, unless it is static. The
  /// number of keys changes neither that nor the room for partial results, so
  /// every decoding step has the same kernel and the same buffers.
  Value launch(AttentionOp op, const Attention &attention,
               const Extents &extents) {
    Int zero = extents.keys.like(0);
    Int shift = op.getShift() ? e.wrap(op.getShift()) : zero;
    Int window = op.getWindow() ? e.wrap(op.getWindow()) : zero;
    Int rows = extents.queries * extents.group;
    Int keysInBand = extents.keys;
    if (attention.hasWindow)
      keysInBand =
          keysInBand.min(window.max(0).min(extents.keys) + extents.queries);

    SmallVector<Attribute> names;
    Values blocks;
    Int splits = zero + 1, partialRows = zero;
    Int isOpen = (extents.batch > 0) & (extents.keyHeads > 0) & (rows > 0);
    SmallVector<Tiling, 2> tilings = chooseTilings(attention, chip);
    for (const Tiling &tiling : tilings) {
      const Tile &tile = tiling.tile;
      Int isChosen = &tiling == &tilings.back()
                         ? isOpen
                         : isOpen & (rows <= tile.countRows());
      if (isChosen.getConstant() == 0)
        continue;
      isOpen = isOpen ^ isChosen;
      Int tiles =
          extents.batch * extents.keyHeads * rows.ceilDiv(tile.countRows());
      Int most = countMostSplits(attention, tile, chip, tiles);
      Int parts = most.min(countUsefulSplits(tile, keysInBand));
      if (extents.keys.getConstant())
        most = parts;
      names.push_back(getKernel(op, attention, tiling));
      blocks.push_back(isChosen.select(tiles * parts, zero));
      splits = isChosen.select(parts, splits);
      partialRows =
          (isChosen & (most > 1))
              .select(tiles * most * rows.min(tile.countRows()), partialRows);
    }

    Values inputs{op.getQuery(), op.getKey(), op.getValue()};
    if (op.getMask())
      inputs.push_back(op.getMask());
    Value floats = partialRows * attention.getPartialPitch();
    Values inits{
        op.getInit(),
        tensor::EmptyOp::create(e, getAsOpFoldResult(floats), e.getF32Type())};
    Values sizes{extents.batch, extents.keyHeads,
                 extents.group, extents.queries,
                 extents.keys,  shift,
                 window,        splits};
    return LaunchOp::create(e, ValueRange(inits).getTypes(),
                            e.getArrayAttr(names), blocks, inputs, inits, sizes,
                            Values(), Values())
        .getResult(0);
  }

  StepBuilder e;
  const gpuabi::Target &chip;
};

} // namespace
} // namespace diecast::emit::attention

LogicalResult diecast::lowerAttentions(ArrayRef<func::FuncOp> entries,
                                       gpu::GPUModuleOp kernels,
                                       const emit::TargetInfo &target) {
  emit::attention::Lowering lowering(kernels, target);
  for (func::FuncOp entry : entries)
    for (auto op : llvm::make_early_inc_range(entry.getOps<AttentionOp>()))
      if (failed(lowering.lower(op)))
        return failure();
  return success();
}
