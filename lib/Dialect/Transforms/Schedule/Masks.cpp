// Takes causal masks and sliding windows out of memory, and into attention.

#include "Dialect/Transforms/ScheduleSteps.h"

#include "Dialect/Transforms/Schedule/Flatten.h"
#include "Dialect/Transforms/Schedule/InlineReads.h"
#include "Dialect/Transforms/Sizes.h"
#include "diecast/Dialect/IR/Dialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace diecast;

namespace {

/// A sum of multiples of the key's index, the query's, and sizes.
struct Linear {
  int64_t key = 0;
  int64_t query = 0;
  int64_t constant = 0;
  SmallVector<std::pair<Value, int64_t>> sizes = {};
};

/// A mask as a band, and the conditions that no band can stand for.
struct Parts {
  /// Each is at least 0 where a key is seen, and depends on key - query.
  SmallVector<Linear> bounds;
  /// Each has the given value where a key is seen. Without bounds there is only
  /// one, which is the mask's element.
  SmallVector<std::pair<Value, bool>> others;
};

/// Reads the body of the generic that computes a mask.
class Splitter {
public:
  /// `loops` has the letter of each of its loops.
  Splitter(StringRef loops, const SizeAnalysis &sizes)
      : loops(loops), sizes(sizes) {}

  /// A mask that is added has no bounds, unless it adds only 0 and -inf.
  Parts run(Value element) {
    if (element.getType().isInteger(1))
      split(element, true);
    else
      splitAdded(element);
    return parts.bounds.empty() ? Parts{.others = {{element, true}}} : parts;
  }

private:
  void splitAdded(Value element) {
    // Neither of those values changes when it is rounded.
    while (auto round = element.getDefiningOp<RoundOp>())
      element = round.getSource();
    auto choice = element.getDefiningOp<arith::SelectOp>();
    for (bool wanted : {true, false})
      if (choice &&
          matchPattern(choice->getOperand(wanted ? 1 : 2), m_AnyZeroFloat()) &&
          matchPattern(choice->getOperand(wanted ? 2 : 1), m_NegInfFloat()))
        split(choice.getCondition(), wanted);
  }

  void split(Value condition, bool wanted) {
    Operation *op = condition.getDefiningOp();
    if (wanted ? isa_and_present<arith::AndIOp>(op)
               : isa_and_present<arith::OrIOp>(op)) {
      split(op->getOperand(0), wanted);
      split(op->getOperand(1), wanted);
    } else if (isa_and_present<arith::XOrIOp>(op) &&
               matchPattern(op->getOperand(1), m_One())) {
      split(op->getOperand(0), !wanted);
    } else if (!takeBounds(dyn_cast_if_present<arith::CmpIOp>(op), wanted)) {
      parts.others.emplace_back(condition, wanted);
    }
  }

  bool takeBounds(arith::CmpIOp compare, bool wanted) {
    if (!compare)
      return false;
    using enum arith::CmpIPredicate;
    arith::CmpIPredicate predicate =
        wanted ? compare.getPredicate()
               : arith::invertPredicate(compare.getPredicate());
    if (!llvm::is_contained({slt, sle, sgt, sge}, predicate))
      return false;
    Value less = compare.getLhs(), more = compare.getRhs();
    if (predicate == sgt || predicate == sge)
      std::swap(less, more);
    // A magnitude or a maximum is below a limit if both of its terms are.
    SmallVector<std::pair<Value, int64_t>> terms{{less, 1}};
    if (auto magnitude = less.getDefiningOp<math::AbsIOp>())
      terms = {{magnitude.getOperand(), 1}, {magnitude.getOperand(), -1}};
    else if (auto maximum = less.getDefiningOp<arith::MaxSIOp>())
      terms = {{maximum.getLhs(), 1}, {maximum.getRhs(), 1}};
    SmallVector<Linear> bounds;
    for (auto [term, sign] : terms) {
      Linear bound{.constant = predicate == slt || predicate == sgt ? -1 : 0};
      if (!add(bound, more, 1) || !add(bound, term, -sign) ||
          std::abs(bound.key) != 1 || bound.query != -bound.key)
        return false;
      bounds.push_back(bound);
    }
    parts.bounds.append(bounds);
    return true;
  }

  /// Narrower integers and large constants are left alone, since they can wrap.
  bool add(Linear &sum, Value term, int64_t factor) const {
    term = skipIndexCasts(term);
    if (!term.getType().isIndex() && !term.getType().isInteger(64))
      return false;
    Operation *op = term.getDefiningOp();
    if (std::optional<int64_t> constant = getConstantIntValue(term)) {
      if (!llvm::isInt<40>(*constant))
        return false;
      sum.constant += factor * *constant;
    } else if (sizes.isSize(term)) {
      sum.sizes.emplace_back(term, factor);
    } else if (auto index = dyn_cast_if_present<linalg::IndexOp>(op)) {
      char axis = loops[index.getDim()];
      if (axis != 'k' && axis != 'q')
        return false;
      (axis == 'k' ? sum.key : sum.query) += factor;
    } else {
      return isa_and_present<arith::AddIOp, arith::SubIOp>(op) &&
             add(sum, op->getOperand(0), factor) &&
             add(sum, op->getOperand(1),
                 isa<arith::SubIOp>(op) ? -factor : factor);
    }
    return true;
  }

  StringRef loops;
  const SizeAnalysis &sizes;
  Parts parts;
};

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
static Value solve(ImplicitLocOpBuilder &b, const Linear &bound) {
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
                       StringRef loops, const Parts &parts) {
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

static std::optional<Band> findBand(Laid mask, const SizeAnalysis &sizes) {
  mask = skipUnitAxes(mask);
  auto op = mask.value.getDefiningOp<linalg::GenericOp>();
  if (!op || op.getNumResults() != 1 || !op.isAllParallelLoops() ||
      !isMemoryEffectFree(op) || !op.getRegionOutputArgs()[0].use_empty() ||
      !op.getIndexingMapsArray().back().isIdentity() ||
      !mask.layout.ends_with('k'))
    return std::nullopt;
  Parts parts =
      Splitter(mask.layout, sizes).run(op.getBody()->back().getOperand(0));

  ImplicitLocOpBuilder b(op.getLoc(), op);
  Band band;
  for (const Linear &bound : parts.bounds) {
    Value limit = solve(b, bound);
    if (bound.key > 0)
      band.earliest = band.earliest
                          ? arith::MaxSIOp::create(b, band.earliest, limit)
                          : limit;
    else
      band.latest =
          band.latest ? arith::MinSIOp::create(b, band.latest, limit) : limit;
  }
  if (band.earliest && !band.latest)
    band.latest = b.createOrFold<tensor::DimOp>(op.getDpsInits()[0],
                                                mask.layout.size() - 1);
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
