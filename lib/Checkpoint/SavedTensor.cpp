// Reads one of a model's tensors, however a checkpoint holds it.

#include "diecast/Checkpoint/SavedTensor.h"

#include "diecast/Checkpoint/Scales.h"
#include "diecast/Numerics/Losses.h"
#include "diecast/Support/Arithmetic.h"

#include <bit>
#include <utility>

namespace diecast {

/// Of a conversion's buffer, which then stays in a core's own cache.
constexpr int64_t chunkElements = 1 << 14;

/// Cuts a stretch at each multiple of `size`. Calls `function` with the number
/// of a piece, the stretch's start and length in it, and what came before.
template <typename Function>
static void forEachPiece(int64_t first, int64_t count, int64_t size,
                         Function function) {
  for (int64_t done = 0; done < count;) {
    int64_t start = (first + done) % size;
    int64_t length = std::min(count - done, size - start);
    function((first + done) / size, start, length, done);
    done += length;
  }
}

static bool haveOneScale(std::span<const SavedPart> parts) {
  std::optional<uint32_t> shared;
  return std::ranges::all_of(parts, [&](const SavedPart &part) {
    if (!part.scales || countElements(part.scales->shape) != 1)
      return false;
    float scale = 0;
    readScaleValues(*part.scales, 0, {&scale, 1});
    auto bits = std::bit_cast<uint32_t>(scale);
    return shared.emplace(shared.value_or(bits)) == bits;
  });
}

SavedTensor::SavedTensor(std::vector<int64_t> wholeShape,
                         std::vector<SavedPart> allParts)
    : shape(std::move(wholeShape)), parts(std::move(allParts)),
      element(parts.front().codes.getElementType()),
      partElements(*countElements(parts.front().codes.shape)),
      hasOneScale(parts.size() > 1 && haveOneScale(parts)) {}

bool SavedTensor::holdsGroups(const std::vector<int64_t> &group) const {
  const SavedPart &part = parts.front();
  if (part.codes.shape == shape)
    return group == part.group;
  if (group == shape && hasOneScale)
    return true;
  // A part's scale may be repeated, so that an expert's serves its channels.
  int64_t rows = part.codes.shape[0];
  return group[0] == 1 && group[2] == part.group[1] &&
         (part.group[0] == rows || part.group[0] % group[1] == 0) &&
         (rows == shape[1] || rows % group[1] == 0);
}

bool SavedTensor::holds(const Encoding &encoding) const {
  Format format = encoding.format;
  if (encoding.shape != shape || format.element != element.type ||
      format.isScaled() != isScaled())
    return false;
  if (!isScaled())
    return true;
  return format.getNumPlanes() == parts.front().format.getNumPlanes() &&
         format.getOnlyScale().type ==
             parts.front().format.getOnlyScale().type &&
         holdsGroups(encoding.group);
}

std::optional<Format>
SavedTensor::findFormat(const std::vector<int64_t> &channelAxes) const {
  std::vector<Format> formats = Format::getAll();
  if (isScaled())
    formats.insert(formats.begin(), parts.front().format);
  for (Format format : formats)
    if (holds(Encoding::get(shape, format, channelAxes)))
      return format;
  return std::nullopt;
}

void SavedTensor::readCodes(int64_t first, int64_t count,
                            void *destination) const {
  auto *out = static_cast<std::byte *>(destination);
  forEachPiece(first, count, partElements,
               [&](int64_t part, int64_t start, int64_t length, int64_t done) {
                 parts[part].codes.read(start, length,
                                        out + countBytes(element.type, done));
               });
}

/// Reads the scales of a matrix as if its groups had `groupRows`, which divide
/// those that they have.
static void readRepeatedScales(const SavedPart &part, int64_t groupRows,
                               int64_t first, std::span<float> scales) {
  std::vector<float> own(*countElements(part.scales->shape));
  readScaleValues(*part.scales, 0, own);
  int64_t columns = divideUp(part.codes.shape[1], part.group[1]);
  for (int64_t i = first; float &scale : scales) {
    scale =
        own[i / columns * groupRows / part.group[0] * columns + i % columns];
    ++i;
  }
}

void SavedTensor::readPlane(const Encoding &encoding, size_t plane,
                            Stretch entries, void *destination) const {
  if (plane == codesPlane)
    return readCodes(entries.first, entries.count, destination);
  DType type = encoding.format.getOnlyScale().type;
  int64_t perPart = divideUp(encoding.getNumScales(), std::ssize(parts));
  forEachPiece(
      entries.first, entries.count, perPart,
      [&](int64_t index, int64_t start, int64_t length, int64_t done) {
        const SavedPart &part = parts[index];
        if (type == DType::E8M0)
          return part.scales->readBytes(
              start, length, static_cast<std::byte *>(destination) + done);
        if (type != DType::F32)
          refuseDType(type, "copy scales in");
        std::span out(static_cast<float *>(destination) + done, length);
        if (countElements(part.scales->shape) == perPart)
          return readScaleValues(*part.scales, start, out);
        readRepeatedScales(part, encoding.group[1], start, out);
      });
}

/// Reads only the scales that the stretch needs: those of the smallest slab of
/// whole groups that holds it.
static void decodePart(const SavedPart &part, int64_t first, const void *codes,
                       std::span<float> values) {
  Encoding slab{part.codes.shape, part.format, part.group};
  int64_t firstScale = 0;
  for (size_t axis = 0; axis < slab.shape.size(); ++axis) {
    int64_t extent = std::exchange(slab.shape[axis], 1);
    int64_t stride = slab.getNumElements(), group = slab.group[axis];
    int64_t low = first / stride;
    int64_t high = (first + std::ssize(values) - 1) / stride;
    firstScale += low / group * slab.getNumScales();
    if (low != high) {
      int64_t start = low / group * group;
      slab.shape[axis] = std::min(high + 1, extent) - start;
      first -= start * stride;
      break;
    }
    first -= low * stride;
  }
  std::vector<float> scales(slab.getNumScales());
  readScaleValues(*part.scales, firstScale, scales);
  decode(slab, first, codes, scales.data(), values);
}

Losses SavedTensor::readFloats(int64_t first, std::span<float> values,
                               Format format) const {
  if (element.type == DType::F32) {
    readCodes(first, std::ssize(values), values.data());
    return {};
  }
  Losses losses;
  auto codes = std::make_unique_for_overwrite<double[]>(
      std::min(std::ssize(values), chunkElements));
  forEachPiece(
      first, std::ssize(values), partElements,
      [&](int64_t index, int64_t start, int64_t count, int64_t done) {
        const SavedPart &part = parts[index];
        for (int64_t at = 0; at < count; at += chunkElements) {
          std::span out =
              values.subspan(done + at, std::min(count - at, chunkElements));
          part.codes.read(start + at, std::ssize(out), codes.get());
          if (part.scales)
            decodePart(part, start + at, codes.get(), out);
          else
            losses += loadForEncoding(element.type, codes.get(), format, out);
        }
      });
  return losses;
}

void SavedTensor::readWidened(int64_t first, int64_t count, DType type,
                              void *destination) const {
  std::vector<int64_t> chunk(std::min(count, chunkElements));
  for (int64_t at = 0; at < count; at += chunkElements) {
    int64_t length = std::min(count - at, chunkElements);
    readCodes(first + at, length, chunk.data());
    widen(element, chunk.data(), type,
          static_cast<std::byte *>(destination) + countBytes(type, at), length);
  }
}

} // namespace diecast
