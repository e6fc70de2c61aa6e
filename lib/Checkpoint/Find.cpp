// Finds all of a model's tensors in a checkpoint, with their scales.

#include "diecast/Checkpoint/SavedWeights.h"

#include "Experts.h"
#include "Names.h"
#include "diecast/Checkpoint/Scales.h"
#include "diecast/Checkpoint/Unused.h"
#include "diecast/Checkpoint/ValueIndex.h"
#include "diecast/Support/Arithmetic.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/MemoryFile.h"
#include "diecast/Support/Spelling.h"
#include "diecast/Support/Text.h"

#include <cstring>
#include <set>

namespace diecast {
namespace {

constexpr const char *passOriginals =
    "; pass the weights that the model was exported with";

std::vector<SavedName> listAllSavedNames(const WeightRequest &request) {
  std::vector<SavedName> all;
  for (const std::string &name : request.names)
    std::ranges::move(listSavedNames(name, request.shape),
                      std::back_inserter(all));
  return all;
}

std::vector<NameMatcher::Wanted>
listWanted(std::span<const WeightRequest> requests) {
  std::vector<NameMatcher::Wanted> wanted;
  for (const WeightRequest &request : requests) {
    wanted.push_back({{}, request.isOptional});
    for (const SavedName &name : listAllSavedNames(request))
      wanted.back().names.push_back(name.getPart(0));
  }
  return wanted;
}

/// Compares `count` values of type T, which `read` gives for each side.
template <typename T, typename Side, typename Read>
bool areEqual(const Side &a, const Side &b, int64_t count, Read read) {
  constexpr int64_t chunk = 1 << 16;
  std::vector<T> left, right;
  for (int64_t at = 0; at < count; at += chunk) {
    left.resize(std::min(count - at, chunk));
    right.resize(left.size());
    read(a, at, std::span(left));
    read(b, at, std::span(right));
    if (std::memcmp(left.data(), right.data(), left.size() * sizeof(T)) != 0)
      return false;
  }
  return true;
}

/// As a tied tensor in memory is under each of its names.
bool areSameMemory(const SavedPart &a, const SavedPart &b) {
  auto isSame = [](const FileTensor &left, const FileTensor &right) {
    return left.memory && right.memory && left.dtype == right.dtype &&
           left.shape == right.shape && left.memory->data == right.memory->data;
  };
  return isSame(a.codes, b.codes) &&
         (a.scales && b.scales ? isSame(*a.scales, *b.scales)
                               : !a.scales && !b.scales);
}

bool haveEqualValues(const SavedTensor &a, const SavedTensor &b) {
  if (std::ranges::equal(a.getParts(), b.getParts(), areSameMemory))
    return true;
  if (a.getElementType().isFloat() != b.getElementType().isFloat())
    return false;
  int64_t count = *countElements(a.getShape());
  if (a.getElementType().isFloat())
    return areEqual<float>(a, b, count, [](auto &side, int64_t at, auto out) {
      side.readFloats(at, out, {});
    });
  return areEqual<int64_t>(a, b, count, [](auto &side, int64_t at, auto out) {
    side.readWidened(at, std::ssize(out), DType::I64, out.data());
  });
}

class Finder {
public:
  Finder(const Checkpoint &checkpoint, std::span<const WeightRequest> requests)
      : checkpoint(checkpoint), requests(requests),
        matcher(checkpoint, listWanted(requests)),
        config(readConfig(checkpoint)) {}

  std::optional<SavedTensor> find(size_t index) {
    const WeightRequest &request = requests[index];
    std::optional<size_t> match = matcher.getMatch(index);
    for (const std::string &name : request.names)
      model.push_back({matcher.rename(name), request.shape, match.has_value()});
    if (!match && request.isOptional)
      return std::nullopt;
    if (!match)
      throw describeMissing(request.names);
    std::vector<SavedName> names = listAllSavedNames(request);
    SavedTensor tensor = assemble(request, names[*match]);
    for (const SavedName &name : names) {
      if (!matcher.isFree(matcher.rename(name.getPart(0))))
        continue;
      if (SavedTensor copy = assemble(request, name);
          !haveEqualValues(tensor, copy))
        throw Error(concat(
            "the model's one tensor '", request.names.front(), "' could be ",
            tensor.describe(), " or ", copy.describe(),
            ", whose values differ; remove the stale one, or export the model "
            "with these untied"));
    }
    return tensor;
  }

  std::vector<FileTensor> listUnused() const {
    std::vector<FileTensor> unused;
    for (const auto &[name, tensor] : checkpoint.tensors)
      if (matcher.isFree(name))
        unused.push_back(tensor);
    return unused;
  }

  /// It comes after every request has been found.
  void checkUnused(const RestOfModel &rest) {
    if (rest.unread)
      for (const std::string &name : *rest.unread)
        for (const SavedName &saved : listSavedNames(name, {}))
          model.push_back({matcher.rename(saved.stem), {}, /*isRead=*/false});
    // A folder may hold inputs and outputs too. Their names have no dots, so
    // they would seem to lie beside a weight of the root module.
    std::set<const InputFile *> read;
    for (const auto &[name, tensor] : checkpoint.tensors)
      if (!matcher.isFree(name))
        read.insert(tensor.file.get());
    std::vector<FileTensor> unused = listUnused();
    std::erase_if(unused, [&](const FileTensor &tensor) {
      return tensor.name.find('.') == std::string::npos &&
             !read.contains(tensor.file.get());
    });
    if (!requests.empty() &&
        std::ranges::all_of(requests, &WeightRequest::isOptional)) {
      if (read.empty() && !std::filesystem::is_directory(checkpoint.path))
        unused = listUnused();
      std::erase_if(unused, std::not_fn(holdsTrainedValues));
      checkConstantsReplaced(unused, /*tookAny=*/!read.empty());
    }
    diecast::checkUnused(model, rest.unread.has_value(), unused, config);
  }

private:
  /// With all weights in the IR none is ever missing, so a checkpoint could be
  /// ignored unnoticed.
  void checkConstantsReplaced(std::span<const FileTensor> unused,
                              bool tookAny) const {
    if (!tookAny && !unused.empty())
      throw Error(concat("the model's weights are constants such as '",
                         requests.front().names.front(), "', and ",
                         checkpoint.describe(),
                         " has none of them, by name or by value; compile with "
                         "the weights that the IR was made from, and give "
                         "later ones to the artifact"));
    for (const FileTensor &tensor : unused)
      if (countElements(tensor.shape) == 1)
        throw Error(concat(tensor.describe(),
                           " would have no effect, since that number is part "
                           "of the model's code; make the IR from these "
                           "weights, or remove the tensor"));
  }

  Error describeMissing(std::span<const std::string> names) {
    // A name that nothing takes is the likelier misspelling.
    std::vector<std::string> candidates = matcher.listFree();
    if (candidates.empty())
      for (const auto &[name, tensor] : checkpoint.tensors)
        candidates.push_back(name);
    std::optional<std::string> nearest =
        findNearest(matcher.rename(names.front()), candidates);
    std::span aliases = names.subspan(1);
    return Error(concat(
        "tensor '", names.front(), "'",
        aliases.empty() ? ""
                        : concat(" (also named ", printNames(aliases), ")"),
        " is missing from ", checkpoint.describe(),
        nearest ? concat(", where the nearest name is '", *nearest, "'") : "",
        suggestForMissing(names.front())));
  }

  std::string suggestForMissing(const std::string &name) {
    std::string saved = matcher.rename(name);
    for (const std::string &packed :
         {saved + "_packed", saved.substr(0, saved.rfind('.') + 1) + "qweight"})
      if (matcher.isFree(packed))
        return concat("; '", packed,
                      "' is packed into integers, which Diecast does not read: "
                      "pass the unquantised or fp8 weights");
    return passOriginals;
  }

  SavedTensor assemble(const WeightRequest &request, const SavedName &name) {
    std::vector<int64_t> shape = request.shape;
    int64_t count = 1;
    if (name.isStack()) {
      count = shape[0] * std::ssize(name.matrices);
      shape = {shape[1] / std::ssize(name.matrices), shape[2]};
      if (std::string extra = matcher.rename(name.getPart(count));
          matcher.isFree(extra))
        throw Error(concat("the model has ", request.shape[0], " experts in '",
                           request.names.front(), "', but there is also ",
                           matcher.take(extra).describe(), passOriginals));
    }
    std::vector<SavedPart> parts;
    for (int64_t i = 0; i < count; ++i) {
      SavedPart &part = parts.emplace_back(takePart(name.getPart(i), shape));
      std::vector<std::string> owners{part.name};
      // Saving drops one name of a tied pair, but not the scale beside it.
      for (const std::string &alias : request.names)
        if (!name.isStack() &&
            !checkpoint.tensors.contains(matcher.rename(alias)))
          owners.push_back(alias);
      attachScales(part, owners);
      checkAlike(parts.front(), part);
    }
    return {request.shape, std::move(parts)};
  }

  SavedPart takePart(const std::string &name,
                     const std::vector<int64_t> &shape) {
    std::string saved = matcher.rename(name);
    if (!checkpoint.tensors.contains(saved))
      throw describeMissing({&name, 1});
    const FileTensor &codes = matcher.take(saved);
    if (codes.shape != shape)
      throw Error(concat(codes.describe(), " has shape ",
                         printShape(codes.shape), ", but the model expects ",
                         printShape(shape), passOriginals));
    model.push_back({saved, shape, true, isFp8(codes.getElementType().type)});
    return {.name = name, .codes = codes};
  }

  void attachScales(SavedPart &part, const std::vector<std::string> &owners) {
    for (const std::string &owner : owners) {
      std::string saved = matcher.rename(owner);
      for (const std::string &name : listScaleNames(saved, part.codes))
        if (matcher.isFree(name))
          addScales(part, matcher.take(name));
      for (const std::string &name : listForeignNames(saved))
        if (matcher.isFree(name))
          throw Error(concat(part.codes.describe(), " has '", name,
                             "' beside it, which no format of Diecast's has; "
                             "pass the unquantised weights, or fp8 ones with a "
                             "scale alone"));
    }
    if (isFp8(part.codes.getElementType().type))
      checkMethod(part, config, part.scales || hasAnyScale(part));
    if (part.scales)
      interpretScales(part, config.quantization);
  }

  /// Even one that the model takes as a tensor of its own.
  bool hasAnyScale(const SavedPart &part) const {
    return std::ranges::any_of(
        listScaleNames(part.codes.name, part.codes),
        [&](auto &name) { return checkpoint.tensors.contains(name); });
  }

  static void addScales(SavedPart &part, const FileTensor &scales) {
    if (!part.scales) {
      part.scales = scales;
      return;
    }
    if (scales.dtype != part.scales->dtype ||
        scales.shape != part.scales->shape ||
        !areEqual<float>(scales, *part.scales, *countElements(scales.shape),
                         readScaleValues))
      throw Error(concat("the scale of ", part.codes.describe(), " could be '",
                         part.scales->name, "' or '", scales.name,
                         "', which differ; remove one"));
  }

  static void checkAlike(const SavedPart &first, const SavedPart &part) {
    if (part.codes.dtype != first.codes.dtype || part.group != first.group ||
        part.format != first.format)
      throw Error(concat(part.codes.describe(), " and '", first.codes.name,
                         "' differ in dtype or scales, but belong to one stack "
                         "of experts; save all its experts in one format"));
  }

  const Checkpoint &checkpoint;
  std::span<const WeightRequest> requests;
  NameMatcher matcher;
  Config config;
  /// The names of the requests so far, and of the parts that they took.
  std::vector<ModelTensor> model;
};

void checkType(const SavedTensor &tensor, DType type) {
  ElementType found = tensor.getElementType();
  bool isExact = Format(type).isExact();
  if (isExact ? !found.widensTo(type) || tensor.isScaled()
              : !found.isFloat() && !tensor.isScaled())
    throw Error(concat(tensor.describe(), " is ",
                       tensor.isScaled() ? "scaled " : "", found.getName(),
                       ", but the model expects ",
                       isExact ? getName(type) : "floating-point values",
                       "; pass the weights that it was exported with"));
}

std::vector<std::filesystem::path> listFiles(const Checkpoint &checkpoint,
                                             const SavedWeights &weights) {
  std::set<std::filesystem::path> files(checkpoint.listedFiles.begin(),
                                        checkpoint.listedFiles.end());
  for (const std::optional<SavedTensor> &tensor : weights.tensors)
    for (size_t i = 0; tensor && i < tensor->getParts().size(); ++i) {
      const SavedPart &part = tensor->getParts()[i];
      if (!part.codes.file)
        continue;
      files.insert(part.codes.file->getPath());
      files.insert(part.scales.value_or(part.codes).file->getPath());
    }
  return {files.begin(), files.end()};
}

} // namespace

SavedWeights findSavedWeights(const std::filesystem::path &path,
                              std::span<const WeightRequest> requests,
                              std::string_view defaults,
                              const RestOfModel *rest) {
  return findSavedWeights(path.empty() ? Checkpoint() : openCheckpoint(path),
                          requests, defaults, rest);
}

SavedWeights findSavedWeights(const Checkpoint &checkpoint,
                              std::span<const WeightRequest> requests,
                              std::string_view defaults,
                              const RestOfModel *rest) {
  std::map<std::string, FileTensor> fallbacks;
  if (!defaults.empty())
    for (const FileTensor &tensor :
         openSafetensors(MemoryFile("the constants", defaults).getPath()))
      fallbacks.emplace(tensor.name, tensor);
  std::vector<WeightRequest> wanted(requests.begin(), requests.end());
  for (WeightRequest &request : wanted) {
    auto fallback = fallbacks.find(request.names.front());
    if (fallback != fallbacks.end() && fallback->second.shape != request.shape)
      fallbacks.erase(fallback);
    request.isOptional |= fallbacks.contains(request.names.front());
    if (checkpoint.path.empty() && checkpoint.tensors.empty() &&
        !request.isOptional)
      throw Error(concat("the model needs weights, such as '",
                         request.names.front(), "'; pass --weights"));
  }

  Finder finder(checkpoint, wanted);
  SavedWeights weights{.folder = checkpoint.folder};
  for (size_t i = 0; i < wanted.size(); ++i)
    weights.tensors.push_back(finder.find(i));
  weights.files = listFiles(checkpoint, weights);
  weights.unusedTensors = finder.listUnused();
  for (size_t i = 0; i < wanted.size(); ++i) {
    std::optional<SavedTensor> &tensor = weights.tensors[i];
    if (auto fallback = fallbacks.find(wanted[i].names.front());
        !tensor && fallback != fallbacks.end())
      tensor = {wanted[i].shape,
                {{.name = fallback->first, .codes = fallback->second}}};
    if (tensor)
      checkType(*tensor, wanted[i].type);
  }
  if (rest)
    finder.checkUnused(*rest);
  return weights;
}

} // namespace diecast
