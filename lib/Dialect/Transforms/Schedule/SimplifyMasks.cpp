// Takes causal masks and sliding windows out of memory, and into attention.

#include "Schedule/EntryPass.h"

#include "Schedule/InlineReads.h"
#include "Schedule/LabelledTensor.h"
#include "Schedule/MaskParts.h"
#include "Schedule/Rewrites.h"
#include "diecast/Dialect/Analysis/Flatten.h"
#include "diecast/Dialect/IR/Dialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace diecast;

namespace diecast {
#define GEN_PASS_DEF_SIMPLIFYMASKSPASS
#include "diecast/Dialect/Transforms/Passes.h.inc"
} // namespace diecast

namespace {

/// What stands for a mask. Query i sees keys from i + earliest to i + latest.
/// Each part can be null, but `earliest` never comes without `latest`.
struct Band {
  Value earliest;
  Value latest;
  LabelledTensor rest;
};

/// The part of a mask's generic that computes the conditions outside the band.
struct Slice {
  /// In their order in the body.
  SmallVector<Operation *> ops;
  SmallVector<OpOperand *> inputs;
  /// The loops on which it does not depend, other than that of the keys.
  llvm::SmallBitVector unusedLoops;
};

} // namespace

/// Goes back through the reshapes that only add or drop axes of size 1.
static LabelledTensor skipUnitAxes(LabelledTensor labelled) {
  while (AffineMap map = getUnitReshapeMap(labelled.value.getDefiningOp())) {
    std::string layout;
    for (AffineExpr axis : map.getResults()) {
      auto kept = dyn_cast<AffineDimExpr>(axis);
      layout += kept ? labelled.layout[kept.getPosition()] : '1';
    }
    labelled = {labelled.value.getDefiningOp()->getOperand(0), layout};
  }
  return labelled;
}

/// The least or greatest key - query for which `bound` is at least 0.
static Value solve(ImplicitLocOpBuilder &b, const LinearSum &bound) {
  auto constant = [&](int64_t value) -> Value {
    return arith::ConstantIndexOp::create(b, value);
  };
  Value sum = constant(-bound.key * bound.constant);
  for (auto [size, factor] : bound.sizes) {
    Value term =
        getValueOrCreateCastToIndexLike(b, b.getLoc(), b.getIndexType(), size);
    sum = factor * bound.key < 0 ? b.createOrFold<arith::AddIOp>(term, sum)
                                 : b.createOrFold<arith::SubIOp>(sum, term);
  }
  return sum;
}

static Slice findSlice(linalg::GenericOp mask, StringRef loops,
                       const MaskParts &parts) {
  DenseSet<Value> needed(llvm::from_range,
                         llvm::make_first_range(parts.others));
  Slice slice;
  slice.unusedLoops.resize(loops.size(), true);
  slice.unusedLoops.reset(loops.find('k'));
  for (Operation &op : llvm::reverse(mask.getBody()->without_terminator())) {
    if (llvm::none_of(op.getResults(),
                      [&](Value result) { return needed.contains(result); }))
      continue;
    slice.ops.insert(slice.ops.begin(), &op);
    op.walk([&](Operation *nested) {
      needed.insert_range(nested->getOperands());
      if (auto index = dyn_cast<linalg::IndexOp>(nested))
        slice.unusedLoops.reset(index.getDim());
    });
  }
  for (OpOperand *input : mask.getDpsInputOperands())
    if (needed.contains(mask.getMatchingBlockArgument(input))) {
      slice.inputs.push_back(input);
      slice.unusedLoops &=
          getUnusedDimsBitVector(mask.getMatchingIndexingMap(input));
    }
  return slice;
}

/// A mask of the other conditions, without the axes on which none of them
/// depends.
static LabelledTensor createRest(ImplicitLocOpBuilder &b,
                                 linalg::GenericOp original, StringRef loops,
                                 const MaskParts &parts, const Slice &slice) {
  LabelledTensor rest;
  SmallVector<OpFoldResult> sizes;
  SmallVector<unsigned> renumbered;
  for (auto [loop, letter] : llvm::enumerate(loops)) {
    renumbered.push_back(sizes.size());
    if (slice.unusedLoops[loop])
      continue;
    rest.layout += letter;
    sizes.push_back(
        tensor::getMixedSize(b, b.getLoc(), original.getDpsInits()[0], loop));
  }
  SmallVector<Value> inputs, elements;
  SmallVector<AffineMap> maps;
  for (OpOperand *input : slice.inputs) {
    inputs.push_back(input->get());
    elements.push_back(original.getMatchingBlockArgument(input));
    maps.push_back(compressDims(original.getMatchingIndexingMap(input),
                                slice.unusedLoops));
  }
  maps.push_back(b.getMultiDimIdentityMap(sizes.size()));
  Value empty =
      tensor::EmptyOp::create(b, sizes, parts.others[0].first.getType());
  auto compute = [&](OpBuilder &nested, Location loc, ValueRange arguments) {
    IRMapping values;
    values.map(elements, arguments);
    for (Operation *op : slice.ops)
      nested.clone(*op, values)->walk([&](linalg::IndexOp index) {
        index.setDim(renumbered[index.getDim()]);
      });
    Value isSeen;
    for (auto [condition, wanted] : parts.others) {
      Value holds = values.lookupOrDefault(condition);
      if (!wanted)
        holds = arith::XOrIOp::create(
            nested, loc, holds,
            arith::ConstantIntOp::create(nested, loc, 1, 1));
      isSeen =
          isSeen ? arith::AndIOp::create(nested, loc, isSeen, holds) : holds;
    }
    linalg::YieldOp::create(nested, loc, isSeen);
  };
  rest.value =
      linalg::GenericOp::create(
          b, empty.getType(), inputs, empty, maps,
          SmallVector(sizes.size(), utils::IteratorType::parallel), compute)
          .getResult(0);
  return rest;
}

/// Gives the band an upper bound too, and clamps both to the mask's extents,
/// which hides the same keys. The window's width could otherwise overflow,
/// where a model uses a huge size to mean "no window".
static void closeWindow(ImplicitLocOpBuilder &b, Band &band, Value mask,
                        StringRef layout) {
  Value keys = b.createOrFold<tensor::DimOp>(mask, layout.find('k'));
  Value least = b.createOrFold<arith::SubIOp>(
      arith::ConstantIndexOp::create(b, 0),
      b.createOrFold<tensor::DimOp>(mask, layout.find('q')));
  for (Value *bound : {&band.earliest, &band.latest})
    if (!*bound)
      *bound = keys;
    else if (!getConstantIntValue(*bound))
      *bound = arith::MinSIOp::create(
          b, arith::MaxSIOp::create(b, *bound, least), keys);
}

static std::optional<Band> findBand(LabelledTensor mask,
                                    const SizeAnalysis &sizes) {
  mask = skipUnitAxes(mask);
  auto op = mask.value.getDefiningOp<linalg::GenericOp>();
  if (!op || !isElementwise(op) ||
      !op.getIndexingMapsArray().back().isIdentity() ||
      !mask.layout.ends_with('k'))
    return std::nullopt;
  MaskParts parts =
      splitMask(op.getBody()->back().getOperand(0), mask.layout, sizes);
  Slice slice = findSlice(op, mask.layout, parts);
  // Without a band, the only gain is a mask that loses its axis of queries.
  size_t queries = mask.layout.find('q');
  if (parts.bounds.empty() &&
      (queries == std::string::npos || !slice.unusedLoops[queries]))
    return std::nullopt;

  ImplicitLocOpBuilder b(op.getLoc(), op);
  Band band;
  for (const LinearSum &bound : parts.bounds) {
    Value limit = solve(b, bound);
    if (bound.key > 0)
      band.earliest = band.earliest
                          ? arith::MaxSIOp::create(b, band.earliest, limit)
                          : limit;
    else
      band.latest =
          band.latest ? arith::MinSIOp::create(b, band.latest, limit) : limit;
  }
  if (band.earliest)
    closeWindow(b, band, op.getDpsInits()[0], mask.layout);
  if (!parts.others.empty())
    band.rest = createRest(b, op, mask.layout, parts, slice);
  return band;
}

static void setBounds(AttentionOp op, const Band &band) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Value shift = band.latest;
  if (op.getCausal())
    shift = b.createOrFold<arith::MinSIOp>(
        shift, arith::ConstantIndexOp::create(b, 0));
  op.setCausal(true);
  if (!isZeroInteger(shift))
    op.getShiftMutable().assign(shift);
  if (band.earliest)
    op.getWindowMutable().assign(b.createOrFold<arith::AddIOp>(
        b.createOrFold<arith::SubIOp>(shift, band.earliest),
        arith::ConstantIndexOp::create(b, 1)));
}

static void applyBand(AttentionOp op, const Band &band) {
  if (band.latest)
    setBounds(op, band);
  Builder b(op);
  SmallVector<Attribute> layouts(op.getLayouts().getValue().drop_back());
  op.getMaskMutable().clear();
  if (band.rest.value) {
    op.getMaskMutable().assign(band.rest.value);
    layouts.push_back(b.getStringAttr(band.rest.layout));
  }
  op.setLayoutsAttr(b.getArrayAttr(layouts));
}

namespace {

struct SimplifyMasksPass
    : EntryPass<diecast::impl::SimplifyMasksPassBase<SimplifyMasksPass>> {
  LogicalResult run(func::FuncOp entry) override {
    SizeAnalysis sizes(entry.front());
    // Layers share their mask.
    DenseMap<std::pair<Value, Attribute>, std::optional<Band>> bands;
    bool hasChanged = false;
    for (AttentionOp op : entry.getOps<AttentionOp>()) {
      if (!op.getMask() || op.getShift() || op.getWindow())
        continue;
      auto layout = cast<StringAttr>(op.getLayouts().getValue().back());
      auto [band, isNew] = bands.try_emplace({op.getMask(), layout});
      if (isNew)
        band->second = findBand({op.getMask(), layout.str()}, sizes);
      if (!band->second)
        continue;
      applyBand(op, *band->second);
      hasChanged = true;
    }
    // What the old masks read has lost a reader, and may now fuse.
    if (hasChanged) {
      fuseElementwise(entry);
      removeCopies(entry);
    }
    return success();
  }
};

} // namespace
