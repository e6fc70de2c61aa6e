// Gives constants the names that a checkpoint has for their values.
//
// Values cannot tell equal tensors apart, such as a new model's norms. Those
// become one tied parameter with all their names, so that a later checkpoint in
// which they differ is refused, and never loaded into the wrong place.

#include "Import/ConstantNames.h"

#include "Import/Positions.h"
#include "diecast/Checkpoint/ValueIndex.h"
#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/Analysis/Consumers.h"
#include "diecast/Dialect/Analysis/Contraction.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "diecast/Dialect/Transforms/Import/Constants.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/ADT/StringSet.h"

#include <set>

using namespace mlir;
using namespace diecast;

using Names = std::vector<std::string>;

namespace {

struct Constant {
  func::FuncOp entry;
  ElementsAttr data;
  /// Such as `const0`, if it is an argument by now.
  StringAttr liftedName;
  /// Without names if the checkpoint lacks it.
  ValueMatch match = {};
};

using Constants = llvm::MapVector<Value, Constant>;

} // namespace

/// One splat serves every op that needs its number, such as sums from zero.
static bool mayBeTrained(ElementsAttr data) {
  if (data.size() == 1)
    return !llvm::is_contained({0.0F, 1.0F}, getFloats(data).front());
  return !data.empty() && !isa<SplatElementsAttr>(data);
}

/// Also adds the names that the other parameters have to `taken`.
static void listConstants(func::FuncOp entry, Constants &constants,
                          llvm::StringSet<> &taken) {
  for (BlockArgument argument : entry.getArguments()) {
    unsigned index = argument.getArgNumber();
    StringAttr name = getParameterName(entry, index);
    auto data = entry.getArgAttrOfType<ElementsAttr>(index, annotation::value);
    if (name && data && isLiftedName(name) && viewsParameter(argument) &&
        data.getType() == argument.getType() && hasAllValues(data) &&
        hasPlainFloats(data.getType()) && !data.empty())
      constants[argument] = {entry, data, name};
    else
      taken.insert_range(getParameterNames(entry, index));
  }
  entry.walk([&](arith::ConstantOp op) {
    if (ElementsAttr data = getLiftableData(entry, op);
        data && hasPlainFloats(op.getType()) && mayBeTrained(data))
      constants[op] = {entry, data, nullptr};
  });
}

static StringRef getModule(StringRef name) {
  return name.take_front(name.rfind('.') + 1);
}

/// Of equal biases, one takes the name that lies beside its weight's.
static void tellBiasesApart(ArrayRef<func::FuncOp> entries,
                            Constants &constants) {
  llvm::StringSet<> claimed;
  DenseSet<Value> settled;
  // The names of a lone constant are those of one tied tensor.
  std::map<Names, size_t> holders;
  for (const Constant &constant : llvm::make_second_range(constants))
    ++holders[constant.match.names];
  auto visit = [&](linalg::LinalgOp op) {
    OpOperand *addend =
        isContraction(op) ? findTail(op, viewsParameter).bias : nullptr;
    auto *bias =
        addend ? constants.find(getViewRoot(addend->get())) : constants.end();
    if (bias == constants.end() || findConsumers(bias->first).size() != 1 ||
        holders[bias->second.match.names] == 1)
      return;
    Names beside;
    for (Value factor : op.getDpsInputs())
      for (StringRef weight : constants.lookup(getViewRoot(factor)).match.names)
        if (std::string name = (getModule(weight) + "bias").str();
            llvm::is_contained(bias->second.match.names, name))
          beside.push_back(name);
    if (beside.empty())
      return;
    llvm::sort(beside);
    claimed.insert_range(beside);
    bias->second.match.names = beside;
    settled.insert(bias->first);
  };
  for (func::FuncOp entry : entries)
    entry.walk(visit);
  for (auto &[value, constant] : constants)
    if (!settled.contains(value))
      llvm::erase_if(constant.match.names,
                     [&](StringRef name) { return claimed.contains(name); });
}

/// Takes the names from constants that may well be something else.
static void dropDoubtfulNames(Constants &constants) {
  std::map<Names, DenseSet<Attribute>> holders;
  std::map<std::pair<Operation *, Names>, size_t> readers;
  for (auto &[value, constant] : constants) {
    holders[constant.match.names].insert(constant.data);
    readers[{constant.entry, constant.match.names}] +=
        findConsumers(value).size();
  }
  llvm::StringMap<Names> lists;
  for (Constant &constant : llvm::make_second_range(constants)) {
    Names &names = constant.match.names;
    // The model's code may use the same number as a parameter of one element.
    bool hasStranger =
        (constant.match.isUniform && holders[names].size() > names.size()) ||
        (constant.data.size() == 1 &&
         readers[{constant.entry, names}] > names.size());
    // Tensors that are equal in bf16 may differ in fp32.
    bool overlaps = llvm::any_of(names, [&](StringRef name) {
      return lists.try_emplace(name, names).first->second != names;
    });
    if (hasStranger || overlaps)
      names.clear();
  }
}

static Value reshape(ImplicitLocOpBuilder &b, Value value,
                     ArrayRef<int64_t> shape) {
  auto from = cast<RankedTensorType>(value.getType());
  RankedTensorType to = from.clone(shape);
  if (from == to)
    return value;
  auto groups = getReassociationIndicesForReshape(from, to);
  if (!groups)
    return reshape(b, reshape(b, value, from.getNumElements()), shape);
  if (to.getRank() < from.getRank())
    return tensor::CollapseShapeOp::create(b, to, value, *groups);
  return tensor::ExpandShapeOp::create(b, to, value, *groups);
}

/// Writes out the views that the front end had folded into the constant.
static Value arrange(ImplicitLocOpBuilder &b, Value value,
                     const Arrangement &arrangement, ShapedType type) {
  if (!arrangement.order.empty()) {
    Value empty = tensor::EmptyOp::create(
        b, applyPermutation(ArrayRef(arrangement.shape), arrangement.order),
        getElementTypeOrSelf(value));
    value = linalg::TransposeOp::create(b, reshape(b, value, arrangement.shape),
                                        empty, arrangement.order)
                ->getResult(0);
  }
  value = reshape(b, value, type.getShape());
  return value.getType() == type ? value
                                 : arith::TruncFOp::create(b, type, value);
}

/// Gives `entry` one argument for each list of names.
static void rewrite(func::FuncOp entry, const Constants &constants,
                    const ValueIndex &index) {
  // A tied tensor that the graph has in two dtypes is a parameter in fp32.
  llvm::StringMap<Type> elements;
  for (const Constant &constant : llvm::make_second_range(constants))
    if (Type own = constant.data.getElementType();
        !constant.match.names.empty())
      if (Type &element =
              elements.try_emplace(constant.match.names[0], own).first->second;
          element != own)
        element = Float32Type::get(entry.getContext());

  llvm::StringMap<BlockArgument> parameters;
  SmallVector<unsigned> replaced;
  for (auto [value, constant] : constants) {
    if (constant.entry != entry || constant.match.names.empty())
      continue;
    ImplicitLocOpBuilder b(value.getLoc(), entry.getBody());
    const Arrangement &arrangement = constant.match.arrangement;
    Type element = elements.at(constant.match.names[0]);
    // A use belongs to the module in the first name, and a head follows its
    // embedding.
    auto names = llvm::to_vector_of<StringRef>(constant.match.names);
    llvm::sort(names, [](StringRef a, StringRef b) {
      return std::pair(a.contains("head"), a) <
             std::pair(b.contains("head"), b);
    });
    BlockArgument &parameter = parameters[names[0]];
    if (!parameter) {
      auto type = RankedTensorType::get(arrangement.savedShape, element);
      bool isAsSaved =
          type == constant.data.getType() && arrangement.order.empty();
      parameter = addParameter(
          entry, names[0], type,
          isAsSaved ? constant.data
                    : getFloatsAttr(
                          type, index.read(names[0].str(), *getDType(type))),
          value.getLoc());
      if (names.size() > 1)
        entry.setArgAttr(parameter.getArgNumber(), annotation::aliases,
                         b.getStrArrayAttr(ArrayRef(names).drop_front()));
    }
    value.replaceAllUsesWith(
        arrange(b, parameter, arrangement, constant.data.getShapedType()));
    if (auto old = dyn_cast<BlockArgument>(value)) {
      replaced.push_back(old.getArgNumber());
      if (auto format = entry.getArgAttr(replaced.back(), annotation::format))
        entry.setArgAttr(parameter.getArgNumber(), annotation::format, format);
    }
  }
  BitVector erased(entry.getNumArguments());
  for (unsigned argument : replaced)
    erased.set(argument);
  // Only a function without a body can refuse this.
  (void)entry.eraseArguments(erased);
  convertElementwiseToGenerics(entry);
}

static void warnOfDoubts(ModuleOp module, const Constants &constants,
                         const Checkpoint &checkpoint,
                         llvm::StringSet<> taken) {
  Names unmatched;
  bool hasUnmatched = false;
  std::map<std::pair<Operation *, Names>, size_t> products;
  std::set<std::string> ambiguous;
  for (const auto &[value, constant] : constants) {
    const Names &names = constant.match.names;
    taken.insert_range(names);
    hasUnmatched |= names.empty();
    size_t count = llvm::count_if(findConsumers(value), isFactor);
    if (count == 0 || !constant.liftedName)
      continue;
    if (names.empty()) {
      unmatched.push_back(constant.liftedName.str());
      continue;
    }
    auto &total = products[{func::FuncOp(constant.entry), names}];
    total += count;
    if ((total > 1 && names.size() > 1) || constant.match.isSymmetric)
      ambiguous.insert(names.begin(), names.end());
  }
  // A checkpoint with nothing to spare is meant for the other parameters.
  Names spare;
  for (const auto &[name, tensor] : checkpoint.tensors)
    if (hasUnmatched && !taken.contains(name) && holdsTrainedValues(tensor))
      spare.push_back(name);
  if (!spare.empty())
    addWarning(
        module, "unmatched-constant",
        concat("no constant has the values of ", printNames(spare), " in ",
               checkpoint.describe(), ", so they have no effect",
               unmatched.empty()
                   ? ""
                   : concat(", and the weight(s) ", printNames(unmatched),
                            " keep those names and the IR's values"),
               "; compile with the weights that the IR was made from, and give "
               "later ones to the artifact"));
  if (!ambiguous.empty())
    addWarning(module, "ambiguous-constant",
               concat("values cannot tell ",
                      printNames(Names(ambiguous.begin(), ambiguous.end())),
                      " from each other or from their transposes, so equal "
                      "ones are tied, and none is taken to be transposed; make "
                      "the IR from trained or random weights"));
}

/// Throws Error.
static void nameFrom(const Checkpoint &checkpoint,
                     ArrayRef<func::FuncOp> entries, Constants &constants,
                     const llvm::StringSet<> &taken) {
  // Such a checkpoint was written for this IR, and replaces its values.
  for (const Constant &constant : llvm::make_second_range(constants))
    if (constant.liftedName &&
        checkpoint.tensors.contains(constant.liftedName.str()))
      return;
  ValueIndex index(checkpoint);
  for (auto &[value, constant] : constants) {
    ShapedType type = constant.data.getShapedType();
    constant.match =
        index.find(getFloats(constant.data), type.getShape(), *getDType(type))
            .value_or(ValueMatch());
    llvm::erase_if(constant.match.names, [&](StringRef name) {
      return taken.contains(name) ||
             (!constant.liftedName && staysExact(name, value, constant.data));
    });
  }
  tellBiasesApart(entries, constants);
  dropDoubtfulNames(constants);
  warnOfDoubts(entries.front()->getParentOfType<ModuleOp>(), constants,
               checkpoint, taken);
  for (func::FuncOp entry : entries)
    rewrite(entry, constants, index);
}

LogicalResult diecast::nameConstants(ArrayRef<func::FuncOp> entries,
                                     const std::string &weights) {
  if (weights.empty())
    return success();
  Constants constants;
  llvm::StringSet<> taken;
  for (func::FuncOp entry : entries)
    if (!declaresAllParameters(entry))
      listConstants(entry, constants, taken);
  try {
    if (!constants.empty())
      nameFrom(openCheckpoint(weights), entries, constants, taken);
  } catch (const Error &error) {
    return emitError(UnknownLoc::get(entries.front()->getContext()),
                     error.what());
  }
  return success();
}
