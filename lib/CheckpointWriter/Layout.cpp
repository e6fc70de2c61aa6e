// Where each converted tensor goes: its names, its shard and its offsets.

#include "Layout.h"

#include "diecast/Checkpoint/Header.h"
#include "diecast/Support/Arithmetic.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Json.h"
#include "diecast/Support/Text.h"

#include <algorithm>
#include <iomanip>
#include <set>

namespace diecast {

/// True if no group of a stack's scales covers some of one matrix of `rows` and
/// some of the next, unless one scale covers all.
static bool canSplit(const Encoding &stack, int64_t rows) {
  return stack.getNumScales() <= 1 ||
         (stack.group[0] == 1 &&
          (rows == stack.shape[1] || rows % stack.group[1] == 0));
}

ConvertedTensor::ConvertedTensor(const Manifest::Tensor &target,
                                 const SavedTensor &source)
    : target(&target), source(&source), part(target.encoding) {
  const std::vector<int64_t> &shape = source.getParts().front().codes.shape;
  if (shape != part.shape && !canSplit(part, shape[0])) {
    names = {target.name};
    return;
  }
  if (shape != part.shape && part.format.isScaled())
    part.group = {std::clamp<int64_t>(shape[0], 1, part.group[1]),
                  part.group[2]};
  part.shape = shape;
  for (const SavedPart &saved : source.getParts())
    names.push_back(saved.name);
}

static std::vector<TensorView> listCodes(const ConvertedTensor &tensor) {
  std::vector<TensorView> views;
  views.reserve(tensor.names.size());
  for (const std::string &name : tensor.names) {
    views.push_back(viewPlane(name, tensor.part, codesPlane));
    // The graph's integers have no sign, so the checkpoint's is kept.
    views.back().element.isUnsigned =
        tensor.source->getElementType().isUnsigned;
  }
  return views;
}

/// The tensors that one of the planes after the codes is saved as.
static std::vector<TensorView> listBesideCodes(const ConvertedTensor &tensor,
                                               size_t plane,
                                               const ScaleStyle &style) {
  Format format = tensor.part.format;
  std::vector<std::string> names = tensor.names;
  if (style.repeatsForAliases && names.size() == 1 &&
      !tensor.target->aliases.empty()) {
    std::set<std::string> all(tensor.target->aliases.begin(),
                              tensor.target->aliases.end());
    all.insert({tensor.target->name, names.front()});
    names.assign(all.begin(), all.end());
  }
  std::string suffix =
      plane == scalePlane ? style.suffix : "_" + format.getPlaneName(plane);
  std::vector<TensorView> views;
  views.reserve(names.size());
  for (const std::string &name : names) {
    TensorView &view =
        views.emplace_back(viewPlane(name + suffix, tensor.part, plane));
    if (format.getPlane(plane).group == Plane::perTensor &&
        view.getNumElements() == 1)
      view.shape = style.loneShape;
  }
  return views;
}

/// Its dtype may be one that Diecast does not know, so it is laid out as the
/// integers of its width.
static TensorView viewAsIntegers(const CopiedTensor &tensor) {
  int64_t bytes = tensor.source.bytes;
  int64_t count = countElements(tensor.source.shape).value_or(0);
  for (DType type : {DType::I64, DType::I32, DType::I16})
    if (bytes == countBytes(type, count))
      return {tensor.name, {type}, {count}};
  return {tensor.name, {DType::I8}, {bytes}};
}

/// Gives the copies their own dtypes and shapes again, and adds the metadata.
static std::string completeHeader(std::string_view header,
                                  std::span<const CopiedTensor> copies,
                                  const Metadata &metadata) {
  uint64_t length = 0;
  Json entries = parseJson(header.substr(sizeof length));
  for (const CopiedTensor &tensor : copies)
    entries[tensor.name].update(
        {{"dtype", tensor.source.dtype}, {"shape", tensor.source.shape}});
  entries["__metadata__"].update(Json(metadata));
  std::string text = printJson(entries);
  length = roundUp(std::ssize(text), sizeof length);
  text.resize(length, ' ');
  return std::string(reinterpret_cast<char *>(&length), sizeof length) + text;
}

static void layOutShard(Shard &shard, const ScaleStyle &style,
                        const Metadata &metadata) {
  struct Series {
    std::vector<TensorView> views;
    int64_t *offset;
  };
  std::vector<Series> all;
  for (ConvertedTensor &tensor : shard.tensors) {
    tensor.planes.resize(tensor.part.format.getNumPlanes());
    all.push_back({listCodes(tensor), &tensor.planes[codesPlane].offset});
    for (size_t plane = scalePlane; plane < tensor.planes.size(); ++plane) {
      std::vector<TensorView> views = listBesideCodes(tensor, plane, style);
      tensor.planes[plane].copies =
          std::ssize(views) * tensor.part.getPlane(plane).getNumEntries() /
          std::max<int64_t>(
              tensor.getEncoding().getPlane(plane).getNumEntries(), 1);
      all.push_back({std::move(views), &tensor.planes[plane].offset});
    }
  }
  for (CopiedTensor &tensor : shard.copies)
    all.push_back({{viewAsIntegers(tensor)}, &tensor.offset});
  // Wide dtypes go first, so that every tensor is aligned.
  std::ranges::sort(all, {}, [](const Series &series) {
    const TensorView &first = series.views.front();
    return std::pair(-getBitWidth(first.element.type),
                     std::string_view(first.name));
  });
  std::vector<TensorView> views;
  for (const Series &series : all)
    views.insert(views.end(), series.views.begin(), series.views.end());
  shard.header = printHeader(views, /*forPyTorch=*/true);
  if (!shard.copies.empty() || !metadata.empty())
    shard.header = completeHeader(shard.header, shard.copies, metadata);
  shard.bytes = std::ssize(shard.header);
  for (const Series &series : all) {
    *series.offset = shard.bytes;
    for (const TensorView &view : series.views) {
      shard.bytes += view.getByteSize();
      shard.names.push_back(view.name);
    }
  }
}

static void checkNames(std::span<const ConvertedTensor> tensors,
                       std::span<const CopiedTensor> copies,
                       const ScaleStyle &style) {
  std::set<std::string> names;
  for (const ConvertedTensor &tensor : tensors) {
    names.insert(tensor.names.begin(), tensor.names.end());
    names.insert(tensor.target->aliases.begin(), tensor.target->aliases.end());
  }
  for (const CopiedTensor &tensor : copies)
    if (!names.insert(tensor.name).second)
      throw Error(concat(tensor.source.describe(), " would be saved as '",
                         tensor.name, "', and so would another; remove one"));
  for (const ConvertedTensor &tensor : tensors)
    for (size_t plane = scalePlane; plane < tensor.part.format.getNumPlanes();
         ++plane)
      for (const TensorView &scale : listBesideCodes(tensor, plane, style))
        if (names.contains(scale.name))
          throw Error(concat("the scales of '", tensor.target->name,
                             "' would be saved as '", scale.name,
                             "', which is another tensor's name; give it an "
                             "unscaled format, or rename that tensor"));
}

std::vector<Shard> layOutShards(std::span<ConvertedTensor> tensors,
                                std::span<CopiedTensor> copies,
                                const ScaleStyle &style, std::string_view stem,
                                int64_t shardBytes, const Metadata &metadata) {
  checkNames(tensors, copies, style);
  std::vector<Shard> shards;
  do {
    size_t count = 0, copied = 0;
    int64_t bytes = 0;
    auto fits = [&](int64_t more) {
      return (bytes += more) <= shardBytes || count + copied == 0;
    };
    while (count < tensors.size() &&
           fits(tensors[count].getEncoding().getByteSize()))
      ++count;
    while (copied < copies.size() && fits(copies[copied].source.bytes))
      ++copied;
    shards.push_back(
        {.tensors = tensors.first(count), .copies = copies.first(copied)});
    tensors = tensors.subspan(count);
    copies = copies.subspan(copied);
  } while (!tensors.empty() || !copies.empty());

  for (size_t i = 0; i < shards.size(); ++i) {
    shards[i].fileName =
        concat(stem, "-", std::setfill('0'), std::setw(5), i + 1, "-of-",
               std::setw(5), shards.size(), ".safetensors");
    layOutShard(shards[i], style, i == 0 ? metadata : Metadata());
  }
  return shards;
}

} // namespace diecast
