// Checks a manifest's tensors, and lays them out.

#include "diecast/Artifact/Manifest.h"

#include "diecast/Support/Arithmetic.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Spelling.h"
#include "diecast/Support/Text.h"

#include <utility>

namespace diecast {

std::string_view getName(Manifest::Role role) {
  return role == Manifest::Role::Wire ? "wire" : "storage";
}

static void checkEncoding(const Manifest::Tensor &tensor) {
  const auto &[shape, format, group] = tensor.encoding;
  if (!countElements(shape))
    throw Error(concat("expected '", tensor.name, "' to have at most ",
                       maxElements, " elements, found the shape ",
                       printShape(shape)));
  bool fits = group.size() == (format.isScaled() ? shape.size() : 0);
  for (size_t axis = 0; fits && axis < group.size(); ++axis)
    fits = group[axis] >= 1 && group[axis] <= std::max<int64_t>(shape[axis], 1);
  if (!fits)
    throw Error(concat("'", tensor.name, "' is ", format.getName(), " ",
                       printShape(shape), ", and cannot have a scale for each ",
                       printShape(group), " values"));
}

Manifest::Manifest(Role role, std::vector<Tensor> unordered) : role(role) {
  if (std::ssize(unordered) > maxTensors)
    throw Error(concat("expected at most ", maxTensors,
                       " tensors in a manifest, found ", unordered.size()));
  std::unordered_map<std::string, size_t> numbers;
  std::vector<std::vector<Tensor>> members;
  for (Tensor &tensor : unordered) {
    checkEncoding(tensor);
    auto [number, isNew] = numbers.emplace(tensor.group, members.size());
    if (isNew)
      members.emplace_back();
    members[number->second].push_back(std::move(tensor));
  }

  auto reserve = [&](int64_t size) {
    if (size > maxElements - bytes)
      throw Error(concat("expected tensors of at most ", maxElements,
                         " bytes in all, found more"));
    return std::exchange(bytes, bytes + roundUp(size, alignment));
  };
  auto addName = [&](const std::string &name) {
    if (!positions.emplace(name, tensors.size()).second)
      throw Error(concat("expected each name once, found '", name, "' twice"));
  };
  for (std::vector<Tensor> &list : members) {
    Group group{list.front().group, tensors.size(), list.size(), bytes};
    for (Tensor &tensor : list) {
      addName(tensor.name);
      std::ranges::for_each(tensor.aliases, addName);
      tensor.offsets.clear();
      for (const PlaneLayout &plane : tensor.encoding.getPlanes())
        tensor.offsets.push_back(reserve(plane.getByteSize()));
      tensors.push_back(std::move(tensor));
    }
    group.bytes = bytes - group.offset;
    groups.push_back(std::move(group));
  }
}

size_t Manifest::find(const std::string &name) const {
  if (auto found = positions.find(name); found != positions.end())
    return found->second;
  std::vector<std::string> names(tensors.size());
  std::ranges::transform(tensors, names.begin(), &Tensor::name);
  std::optional<std::string> nearest = findNearest(name, names);
  throw Error(concat("the manifest has no tensor '", name, "'",
                     nearest ? "; the nearest is '" + *nearest + "'" : ""));
}

} // namespace diecast
