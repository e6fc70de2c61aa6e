// Finds a checkpoint's tensors by their values.

#include "diecast/Checkpoint/ValueIndex.h"

#include "diecast/Checkpoint/SavedTensor.h"
#include "diecast/Support/Arithmetic.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

namespace diecast {
namespace {

using Shape = std::vector<int64_t>;
using Values = std::span<const float>;

/// Every order of up to this many axes is tried.
constexpr size_t mostAxes = 5;

bool hasFloats(const FileTensor &tensor) {
  constexpr std::array<std::string_view, 7> dtypes{
      "F64", "F32", "BF16", "F16", "F8_E4M3", "F8_E5M2", "F8_E4M3FNUZ"};
  return std::ranges::count(dtypes, tensor.dtype);
}

std::vector<float> readFloats(const FileTensor &tensor) {
  std::vector<float> values(*countElements(tensor.shape));
  SavedTensor(tensor.shape, {{.name = tensor.name, .codes = tensor}})
      .readFloats(0, values, {});
  return values;
}

uint32_t getBits(float value) { return std::bit_cast<uint32_t>(value); }

/// A sum, so that no transpose changes it.
uint64_t hashValues(Values values) {
  uint64_t sum = 0;
  for (float value : values) {
    uint64_t mixed = (getBits(value) + 1ULL) * 0x9E3779B97F4A7C15ULL;
    sum += mixed ^ (mixed >> 29);
  }
  return sum;
}

Shape dropUnitAxes(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

Shape permute(const Shape &items, const Shape &order) {
  Shape permuted;
  for (int64_t axis : order)
    permuted.push_back(items[axis]);
  return permuted;
}

/// Whether `result` is `source`, taken in `shape`, with its axes in `order`.
bool isTranspose(Values source, const Shape &shape, const Shape &order,
                 Values result) {
  Shape strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(),
                      int64_t{1}, std::multiplies());
  Shape extents = permute(shape, order), steps = permute(strides, order);
  Shape position(shape.size());
  int64_t offset = 0;
  for (float value : result) {
    if (getBits(value) != getBits(source[offset]))
      return false;
    for (size_t axis = shape.size(); axis-- > 0;) {
      offset += steps[axis];
      if (++position[axis] < extents[axis])
        break;
      offset -= steps[axis] * extents[axis];
      position[axis] = 0;
    }
  }
  return true;
}

/// Each order of `rank` axes but the one that moves none.
std::vector<Shape> listOrders(size_t rank) {
  std::vector<Shape> orders;
  Shape order(rank);
  std::iota(order.begin(), order.end(), 0);
  while (rank <= mostAxes && std::ranges::next_permutation(order).found)
    orders.push_back(order);
  return orders;
}

enum class Distance : uint8_t { Same, UnitAxes, Transposed, Reshaped, Both };

/// The ways in which `saved` might have become `wanted`, the simplest first.
std::multimap<Distance, Arrangement> listArrangements(const Shape &saved,
                                                      const Shape &wanted) {
  Shape from = dropUnitAxes(saved), to = dropUnitAxes(wanted);
  std::multimap<Distance, Arrangement> all;
  all.emplace(saved == wanted ? Distance::Same
              : from == to    ? Distance::UnitAxes
                              : Distance::Reshaped,
              Arrangement{saved});
  for (const Shape &order : listOrders(from.size()))
    all.emplace(permute(from, order) == to ? Distance::Transposed
                                           : Distance::Both,
                Arrangement{saved, from, order});
  // The reshape may also have come first.
  for (const Shape &order : listOrders(to.size())) {
    Shape shape(to.size());
    for (size_t axis = 0; axis < to.size(); ++axis)
      shape[order[axis]] = to[axis];
    all.emplace(Distance::Both, Arrangement{saved, shape, order});
  }
  return all;
}

bool fits(Values saved, const Arrangement &arrangement, Values values) {
  return arrangement.order.empty()
             ? std::ranges::equal(saved, values, {}, getBits, getBits)
             : isTranspose(saved, arrangement.shape, arrangement.order, values);
}

} // namespace

bool holdsTrainedValues(const FileTensor &tensor) {
  constexpr int64_t longest = 1 << 24;
  if (!hasFloats(tensor) || !tensor.hasData() || tensor.bytes > longest)
    return hasFloats(tensor);
  std::vector<float> values = readFloats(tensor);
  return std::ranges::count(values, 0.0F) != std::ssize(values) &&
         std::ranges::count(values, 1.0F) != std::ssize(values);
}

ValueIndex::ValueIndex(const Checkpoint &checkpoint) : checkpoint(checkpoint) {
  for (const auto &[name, tensor] : checkpoint.tensors)
    if (hasFloats(tensor) && tensor.hasData() &&
        &checkpoint.tensors.lower_bound(name)->second == &tensor)
      tensors.emplace(*countElements(tensor.shape), &tensor);
}

std::vector<float> ValueIndex::read(const std::string &name, DType type) const {
  std::vector<float> values =
      readFloats(checkpoint.tensors.lower_bound(name)->second);
  if (type != DType::F32) {
    std::vector<std::byte> rounded(countBytes(type, std::ssize(values)));
    storeFloats(values, type, rounded.data());
    loadFloats(type, rounded.data(), values);
  }
  return values;
}

std::optional<ValueMatch> ValueIndex::find(Values values, const Shape &shape,
                                           DType type) {
  uint64_t hash = hashValues(values);
  bool isUniform = std::ranges::all_of(
      values, [&](float value) { return value == values.front(); });
  std::optional<ValueMatch> best;
  Distance nearest = Distance::Both;
  auto [first, end] = tensors.equal_range(std::ssize(values));
  for (; first != end; ++first) {
    const FileTensor &tensor = *first->second;
    auto [known, isNew] = hashes.try_emplace({&tensor, type});
    if (isNew)
      known->second = hashValues(read(tensor.name, type));
    if (known->second != hash)
      continue;
    std::vector<float> saved = read(tensor.name, type);
    for (const auto &[distance, way] : listArrangements(tensor.shape, shape)) {
      // Zeros would fit any shape of their size.
      if (distance > (isUniform ? Distance::Transposed : nearest) ||
          !fits(saved, way, values))
        continue;
      if (!best || distance < nearest) {
        Shape matrix = dropUnitAxes(tensor.shape);
        best = {{},
                way,
                isUniform,
                matrix.size() == 2 && matrix[0] == matrix[1] &&
                    isTranspose(saved, matrix, {1, 0}, saved)};
        nearest = distance;
      }
      if (way == best->arrangement)
        best->names.push_back(tensor.name);
      break;
    }
  }
  return best;
}

} // namespace diecast
