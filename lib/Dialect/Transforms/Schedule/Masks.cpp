// Takes causal masks and sliding windows out of memory, and into attention.

#include "Schedule/ScheduleSteps.h"

#include "Schedule/MaskParts.h"
#include "diecast/Dialect/Analysis/Flatten.h"
#include "diecast/Dialect/IR/Dialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace diecast;

namespace {

/// A tensor with a letter for each axis, as in `diecast.attention`.
struct Laid {
  Value value;
  std::string layout;
};

/// What stands for a mask. Query i sees keys from i + earliest to i + latest.
/// Each part can be null, but `earliest` never comes without `latest`.
struct Band {
  Value earliest;
  Value latest;
  Laid rest;
};

} // namespace

/// Goes back through the reshapes that only add or drop axes of size 1.
static Laid skipUnitAxes(Laid laid) {
  while (AffineMap map = getUnitReshapeMap(laid.value.getDefiningOp())) {
    std::string layout;
    for (AffineExpr axis : map.getResults()) {
      auto kept = dyn_cast<AffineDimExpr>(axis);
      layout += kept ? laid.layout[kept.getPosition()] : '1';
    }
    laid = {laid.value.getDefiningOp()->getOperand(0), layout};
  }
  return laid;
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

/// A mask of the other conditions, without the axes on which none of
/// them depends.
static Laid createRest(ImplicitLocOpBuilder &b, linalg::GenericOp original,
                       StringRef loops, const MaskParts &parts) {
  Block &body = *original.getBody();
  SetVector<Value> needed;
  for (auto [condition, wanted] : parts.others)
    needed.insert(condition);
  SmallVector<Operation *> steps;
  llvm::SmallBitVector unused(loops.size(), true);
  unused.reset(loops.find('k'));
  for (Operation &step : llvm::reverse(body.without_terminator())) {
    if (llvm::none_of(step.getResults(),
                      [&](Value result) { return needed.contains(result); }))
      continue;
    steps.insert(steps.begin(), &step);
    step.walk([&](Operation *op) {
      needed.insert_range(op->getOperands());
      if (auto index = dyn_cast<linalg::IndexOp>(op))
        unused.reset(index.getDim());
    });
  }
  SmallVector<Value> inputs, elements;
  SmallVector<AffineMap> maps;
  for (OpOperand *input : original.getDpsInputOperands())
    if (Value element = original.getMatchingBlockArgument(input);
        needed.contains(element)) {
      inputs.push_back(input->get());
      elements.push_back(element);
      maps.push_back(original.getMatchingIndexingMap(input));
      unused &= getUnusedDimsBitVector(maps.back());
    }

  Laid rest;
  SmallVector<OpFoldResult> sizes;
  SmallVector<unsigned> renumbered;
  for (auto [loop, letter] : llvm::enumerate(loops)) {
    renumbered.push_back(sizes.size());
    if (unused[loop])
      continue;
    rest.layout += letter;
    sizes.push_back(
        tensor::getMixedSize(b, b.getLoc(), original.getDpsInits()[0], loop));
  }
  for (AffineMap &map : maps)
    map = compressDims(map, unused);
  maps.push_back(b.getMultiDimIdentityMap(sizes.size()));
  Value empty =
      tensor::EmptyOp::create(b, sizes, parts.others[0].first.getType());
  auto compute = [&](OpBuilder &nested, Location loc, ValueRange arguments) {
    IRMapping values;
    values.map(elements, arguments);
    for (Operation *step : steps)
      nested.clone(*step, values)->walk([&](linalg::IndexOp index) {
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

/// Gives the band both bounds, near enough for their distance not to overflow,
/// as it would for a size that means "no window". They hide the same keys.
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

static std::optional<Band> findBand(Laid mask, const SizeAnalysis &sizes) {
  mask = skipUnitAxes(mask);
  auto op = mask.value.getDefiningOp<linalg::GenericOp>();
  if (!op || op.getNumResults() != 1 || !op.isAllParallelLoops() ||
      !isMemoryEffectFree(op) || !op.getRegionOutputArgs()[0].use_empty() ||
      !op.getIndexingMapsArray().back().isIdentity() ||
      !mask.layout.ends_with('k'))
    return std::nullopt;
  MaskParts parts =
      splitMask(op.getBody()->back().getOperand(0), mask.layout, sizes);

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
    band.rest = createRest(b, op, mask.layout, parts);
  if (!band.latest && (StringRef(band.rest.layout).contains('q') ||
                       !StringRef(mask.layout).contains('q'))) {
    band.rest.value.getDefiningOp()->erase();
    return std::nullopt;
  }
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

bool diecast::simplifyMasks(func::FuncOp entry) {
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
  return hasChanged;
}
