// Names the arguments that are parameters, in IR that does not say which are.
//
// JAX flattens nested containers into plain arguments, and gives each its path
// as a location: `variables['params']['head']['kernel']`. Inputs have such
// paths too, so only the leaves of a tree of parameters are named.

#include "Import/ArgumentNames.h"

#include "diecast/Dialect/Analysis/Program.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "llvm/ADT/StringExtras.h"

#include <set>

using namespace mlir;
using namespace diecast;

using Path = SmallVector<StringRef>;

/// Splits `model.layers[0]['w']` into its four parts. Empty for other text.
static Path parsePath(StringRef text) {
  auto takeWord = [&] {
    StringRef word =
        text.take_while([](char c) { return llvm::isAlnum(c) || c == '_'; });
    text = text.drop_front(word.size());
    return word;
  };
  Path path{takeWord()};
  while (!text.empty() && !path.back().empty()) {
    if (text.consume_front(".")) {
      path.push_back(takeWord());
      continue;
    }
    size_t end = text.find(']');
    if (!text.starts_with('[') || end == StringRef::npos)
      return {};
    path.push_back(text.slice(1, end).trim("'\""));
    text = text.drop_front(end + 1);
    // Flax keeps a variable's array in a box.
    if (text == ".value" || text == ".raw_value")
      break;
  }
  return path.back().empty() ? Path() : path;
}

static Path getPath(BlockArgument argument) {
  auto name = argument.getLoc()->findInstanceOf<NameLoc>();
  return name ? parsePath(name.getName()) : Path();
}

static bool isAnnotated(func::FuncOp entry, unsigned index) {
  return getParameterName(entry, index) ||
         entry.getArgAttr(index, annotation::input) ||
         entry.getArgAttr(index, annotation::state);
}

static void setName(func::FuncOp entry, unsigned index, const Twine &name) {
  entry.setArgAttr(index, annotation::param,
                   StringAttr::get(entry.getContext(), name));
}

static bool isParamsKey(StringRef part) {
  return part == "params" || part == "parameters";
}

/// Whether a part of a path is a usual name for what changes between calls.
static bool isDataKey(StringRef part) {
  static constexpr StringLiteral keys[] = {
      "batch",     "batch_stats",   "data",        "grads", "input",
      "inputs",    "intermediates", "mean",        "var",   "opt_state",
      "optimizer", "running_mean",  "running_var", "rngs",  "x"};
  return llvm::is_contained(keys, part) || part.contains_insensitive("cache");
}

static bool isWeightKey(StringRef part) {
  std::string word = part.rtrim("0123456789_").lower();
  return word == "w" || word.ends_with("kernel") || word.ends_with("weight") ||
         word.starts_with("w_") ||
         llvm::is_contained({"wq", "wk", "wv", "wo", "wi"}, word);
}

namespace {

/// An argument, with its path split where its name starts.
struct Leaf {
  BlockArgument argument;
  Path tree;
  Path name;
  /// Whether the tree is called one of parameters.
  bool isDeclared = false;
};

} // namespace

static std::optional<Leaf> findLeaf(BlockArgument argument) {
  Path path = getPath(argument);
  auto type = dyn_cast<RankedTensorType>(argument.getType());
  if (path.size() < 2 || !type || !type.hasStaticShape())
    return std::nullopt;
  ArrayRef<StringRef> parents = ArrayRef(path).drop_back();
  size_t start = llvm::find_if(parents, isParamsKey) - parents.begin();
  bool isDeclared = start < parents.size() || path.front() == "weights";
  if (start == parents.size())
    start = path.front() == "args" || path.front() == "kwargs";
  // What Flax's `init` returns is often passed whole as `params`.
  do
    ++start;
  while (start < parents.size() && isParamsKey(path[start]));
  if (start == path.size())
    return std::nullopt;
  // In a declared tree only a collection, such as `cache`, can be data. A layer
  // may well be called `input` or `mean` there.
  bool isCollection =
      path[start] == "batch_stats" || path[start].contains_insensitive("cache");
  bool holdsModule = isWeightKey(path.back()) || path.back() == "bias";
  if (llvm::any_of(ArrayRef(path).take_front(start), isDataKey) ||
      isCollection ||
      (!isDeclared && (!isa<FloatType>(type.getElementType()) ||
                       llvm::is_contained(path, "opt_state") ||
                       (!holdsModule && llvm::any_of(path, isDataKey)))))
    return std::nullopt;
  return Leaf{argument, Path(path.begin(), path.begin() + start),
              Path(path.begin() + start, path.end()), isDeclared};
}

/// A tree holds parameters if it is called so, or else if it has a matrix with
/// a weight's name, as a model of Equinox or NNX does.
static void nameFromLocations(func::FuncOp entry) {
  SmallVector<Leaf, 0> leaves;
  std::set<StringRef> declaredRoots;
  for (BlockArgument argument : entry.getArguments())
    if (std::optional<Leaf> leaf = findLeaf(argument);
        leaf && !isAnnotated(entry, argument.getArgNumber())) {
      if (leaf->isDeclared)
        declaredRoots.insert(leaf->tree.front());
      leaves.push_back(std::move(*leaf));
    }
  std::set<Path> trees;
  for (const Leaf &leaf : leaves)
    if (leaf.isDeclared ||
        (!declaredRoots.contains(leaf.tree.front()) &&
         isWeightKey(leaf.name.back()) &&
         cast<ShapedType>(leaf.argument.getType()).getRank() >= 2))
      trees.insert(leaf.tree);
  for (const Leaf &leaf : leaves) {
    if (!trees.contains(leaf.tree))
      continue;
    // Two models, such as an actor and a critic, may have the same names.
    Path name = trees.size() > 1 ? leaf.tree : Path();
    llvm::erase_if(name, isParamsKey);
    name.append(leaf.name);
    setName(entry, leaf.argument.getArgNumber(), llvm::join(name, "."));
  }
}

/// Returns whether any argument lies under `tree`.
static bool nameTree(func::FuncOp entry, ArrayRef<StringRef> tree) {
  bool found = false;
  for (BlockArgument argument : entry.getArguments()) {
    Path path = getPath(argument);
    if (ArrayRef(path).take_front(tree.size()) != tree ||
        isAnnotated(entry, argument.getArgNumber()))
      continue;
    size_t start = std::min(tree.size(), path.size() - 1);
    setName(entry, argument.getArgNumber(),
            llvm::join(ArrayRef(path).drop_front(start), "."));
    found = true;
  }
  return found;
}

static LogicalResult applyItem(ArrayRef<func::FuncOp> entries, StringRef item) {
  auto refuse = [&] {
    return emitError(entries.front()->getLoc())
           << "the item '" << item << "' of params ";
  };
  if (!item.contains(':')) {
    Path tree = parsePath(item);
    if (tree.empty() || llvm::count_if(entries, [&](func::FuncOp entry) {
                          return nameTree(entry, tree);
                        }) == 0)
      return refuse() << "starts the location of no unnamed argument; keep "
                         "the IR's debug information, or write POSITION:NAME";
    return success();
  }
  auto [place, name] = item.split(':');
  size_t slash = place.rfind('/') + 1;
  unsigned index = 0;
  if (place.substr(slash).getAsInteger(10, index) || name.empty())
    return refuse() << "is not POSITION:NAME or FUNCTION/POSITION:NAME, as in "
                       "1:fc.weight";
  bool found = false;
  for (func::FuncOp entry : entries) {
    if (slash > 0 && entry.getName() != place.take_front(slash - 1))
      continue;
    if (index >= entry.getNumArguments())
      return refuse() << "is beyond the " << entry.getNumArguments()
                      << " arguments of '" << entry.getName()
                      << "'; count them from 0";
    if (isAnnotated(entry, index))
      return refuse() << "names an argument of '" << entry.getName()
                      << "' that has a name already; drop one of the two";
    setName(entry, index, name);
    found = true;
  }
  if (!found)
    return refuse() << "names no function that is being compiled";
  return success();
}

/// Gives the inputs their default names, which says that they are no weights.
static void markInputs(func::FuncOp entry) {
  int64_t position = 0;
  for (unsigned index : llvm::seq(entry.getNumArguments())) {
    if (!isAnnotated(entry, index))
      entry.setArgAttr(
          index, annotation::input,
          StringAttr::get(entry.getContext(), "input" + Twine(position)));
    position += !getParameterName(entry, index);
  }
}

LogicalResult diecast::nameArguments(ArrayRef<func::FuncOp> entries,
                                     StringRef params) {
  // A front end that names one argument has named all that are parameters.
  auto unnamed = llvm::filter_to_vector(entries, [](func::FuncOp entry) {
    return llvm::none_of(llvm::seq(entry.getNumArguments()), [&](unsigned i) {
      return !!getParameterName(entry, i);
    });
  });
  SmallVector<StringRef> items;
  params.split(items, ',', /*MaxSplit=*/-1, /*KeepEmpty=*/false);
  bool hasNamedAll = false;
  for (StringRef item : items)
    if (item.trim() == "none")
      hasNamedAll = true;
    else if (failed(applyItem(entries, item.trim())))
      return failure();
  if (hasNamedAll)
    llvm::for_each(entries, markInputs);
  else
    llvm::for_each(unnamed, nameFromLocations);
  return success();
}
