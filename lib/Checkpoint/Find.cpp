// Matches the tensors that a model needs to those that a checkpoint has.

#include "diecast/Checkpoint/Checkpoint.h"

#include "diecast/Support/Error.h"
#include "diecast/Support/Spelling.h"
#include "diecast/Support/Text.h"

#include <algorithm>
#include <set>

namespace diecast {
namespace {

/// Turns a model's name into a checkpoint's. At most one part is not empty.
struct Renaming {
  std::string dropped;
  std::string added;

  std::string apply(const std::string &name) const {
    return added + name.substr(name.starts_with(dropped) ? dropped.size() : 0);
  }
  bool operator<(const Renaming &other) const {
    return std::tie(dropped, added) < std::tie(other.dropped, other.added);
  }
};

/// Calls `function` with `a.` and `b.c`, then with `a.b.` and `c`.
template <typename Function>
void forEachSplit(const std::string &name, Function function) {
  // A prefix is a few modules deep, and a file's names can be of any length.
  constexpr size_t longestPrefix = 256;
  for (size_t dot = name.find('.'); dot < longestPrefix;
       dot = name.find('.', dot + 1))
    function(name.substr(0, dot + 1), name.substr(dot + 1));
}

class Matcher {
public:
  Matcher(const Checkpoint &checkpoint, std::span<const TensorRequest> requests)
      : checkpoint(checkpoint), requests(requests), matches(requests.size()) {}

  std::vector<FileTensor> run() {
    match({});
    Renaming renaming;
    if (std::ranges::count(matches, nullptr)) {
      renaming = chooseRenaming();
      match(renaming);
    }
    std::vector<FileTensor> tensors;
    for (size_t i = 0; i < requests.size(); ++i) {
      if (!matches[i])
        throw describeMissing(requests[i], renaming);
      check(requests[i], *matches[i]);
      tensors.push_back(*matches[i]);
    }
    return tensors;
  }

private:
  bool isFree(const std::string &name) const {
    return checkpoint.tensors.contains(name) && !taken.contains(name);
  }

  void match(const Renaming &renaming) {
    for (size_t i = 0; i < requests.size(); ++i) {
      for (const std::string &name : requests[i].names) {
        std::string renamed = renaming.apply(name);
        if (matches[i] || !isFree(renamed))
          continue;
        matches[i] = &checkpoint.tensors.lower_bound(renamed)->second;
        taken.insert(renamed);
      }
    }
  }

  /// A renaming is wrong if it would change a name that was found as it is.
  /// Otherwise one missing tensor could be filled from another module's.
  bool isConsistent(const Renaming &renaming) const {
    auto next = taken.lower_bound(renaming.dropped);
    return next == taken.end() || !next->starts_with(renaming.dropped);
  }

  /// The one that finds the most of what is missing.
  Renaming chooseRenaming() const {
    std::map<std::string, size_t> missing;
    for (size_t i = 0; i < requests.size(); ++i)
      if (!matches[i])
        for (const std::string &name : requests[i].names)
          missing[name] = i;

    std::map<Renaming, std::set<size_t>> finds;
    for (const auto &[name, request] : missing)
      forEachSplit(name, [&](std::string prefix, const std::string &rest) {
        if (isFree(rest))
          finds[{.dropped = std::move(prefix)}].insert(request);
      });
    for (const auto &[name, tensor] : checkpoint.tensors)
      forEachSplit(name, [&](std::string prefix, const std::string &rest) {
        if (auto entry = missing.find(rest); entry != missing.end())
          finds[{.added = std::move(prefix)}].insert(entry->second);
      });

    Renaming best;
    size_t most = 0, needed = std::ranges::count(matches, nullptr);
    for (const auto &[renaming, found] : finds) {
      if (!isConsistent(renaming))
        continue;
      if (found.size() == needed && most == needed) {
        const std::string &name = requests[*found.begin()].names.front();
        throw Error(concat("tensor '", name, "' could be '", best.apply(name),
                           "' or '", renaming.apply(name), "' in '",
                           checkpoint.path.string(),
                           "'; save the tensors under the model's own names"));
      }
      if (found.size() > most) {
        best = renaming;
        most = found.size();
      }
    }
    return best;
  }

  Error describeMissing(const TensorRequest &request,
                        const Renaming &renaming) const {
    // A name that nothing takes is the likelier misspelling.
    std::vector<std::string> candidates;
    for (const auto &[name, tensor] : checkpoint.tensors)
      if (isFree(name) || taken.size() == checkpoint.tensors.size())
        candidates.push_back(name);
    std::optional<std::string> nearest =
        findNearest(renaming.apply(request.names.front()), candidates);
    std::span aliases = std::span(request.names).subspan(1);
    return Error(concat(
        "tensor '", request.names.front(), "'",
        aliases.empty() ? ""
                        : concat(" (also named ", printNames(aliases), ")"),
        " is missing from '", checkpoint.path.string(), "'",
        nearest ? concat(", where the nearest name is '", *nearest, "'") : "",
        "; pass the weights that the model was exported with"));
  }

  void check(const TensorRequest &request, const FileTensor &tensor) const {
    if (checkpoint.tensors.count(tensor.name) > 1) {
      auto other = std::next(checkpoint.tensors.lower_bound(tensor.name));
      throw Error(concat(tensor.describe(), " is also in '",
                         other->second.file->getPath().string(),
                         "'; pass the one file to use, or an index"));
    }
    checkUnscaled(tensor);
    if (tensor.shape != request.shape)
      throw Error(
          concat(tensor.describe(), " has shape ", printShape(tensor.shape),
                 ", but the model expects ", printShape(request.shape),
                 "; pass the weights that the model was exported with"));
  }

  void checkUnscaled(const FileTensor &tensor) const {
    size_t leaf = tensor.name.rfind('.') + 1;
    // A wide tensor `logit` has nothing to do with a `logit_scale`.
    if (!tensor.name.ends_with("weight") &&
        getByteWidth(tensor.getElementType().type) > 1)
      return;
    for (const std::string &scale :
         {tensor.name + "_scale", tensor.name + "_scale_inv",
          std::string(tensor.name).insert(leaf, "scale_")})
      if (isFree(scale))
        throw Error(concat(
            tensor.describe(), " has the scale '", scale,
            "' beside it, and Diecast does not read scaled checkpoints; pass "
            "the unquantised weights and let the policy encode them"));
  }

  const Checkpoint &checkpoint;
  std::span<const TensorRequest> requests;
  std::vector<const FileTensor *> matches;
  /// The names of `matches`.
  std::set<std::string> taken;
};

} // namespace

std::vector<FileTensor> findTensors(const Checkpoint &checkpoint,
                                    std::span<const TensorRequest> requests) {
  return Matcher(checkpoint, requests).run();
}

} // namespace diecast
