// Finds the scales beside a tensor, and which values each one covers.

#include "diecast/Checkpoint/Scales.h"

#include "diecast/Checkpoint/Marks.h"
#include "diecast/Numerics/BitPatterns.h"
#include "diecast/Support/Arithmetic.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

#include <map>

namespace diecast {

using Shape = std::vector<int64_t>;

/// Each group that gives the scales' shape, and the format that has it.
using Readings = std::map<Shape, Format>;

/// The groups that a checkpoint's scales can have without its config saying so,
/// besides a tensor and a channel.
constexpr Plane::Group usualBlock{128, 128}, mxGroup{1, 32};

static bool holdsExponents(const FileTensor &scales) {
  return scales.dtype == "U8" || scales.dtype == "F8_E8M0";
}

/// True if a format has scales beside codes of this dtype.
static bool canBeScaled(const FileTensor &codes) {
  ElementType element = codes.getElementType();
  return !element.isUnsigned &&
         std::ranges::any_of(Format::getAll(), [&](Format format) {
           return format.isScaled() && format.element == element.type;
         });
}

std::vector<std::string> listScaleNames(const std::string &name,
                                        const FileTensor &codes) {
  size_t leaf = name.rfind('.') + 1;
  // A wide tensor `logit` has nothing to do with a `logit_scale`.
  if (!name.ends_with("weight") && getBitWidth(codes.getElementType().type) > 8)
    return {};
  std::vector<std::string> names{name + "_scale", name + "_scale_inv",
                                 std::string(name).insert(leaf, "scale_")};
  if (name.substr(leaf) == "weight" && canBeScaled(codes))
    names.push_back(name.substr(0, leaf) + "scale");
  return names;
}

std::vector<std::string> listForeignNames(const std::string &name) {
  return {name + "_zero_point", name + "_scale_2", name + "_global_scale",
          name + "_g_idx"};
}

/// Every choice of channel axes, since a checkpoint does not say which it is.
static std::vector<Shape> listChannelAxes(size_t rank) {
  constexpr size_t mostAxes = 8;
  std::vector<Shape> choices(1);
  for (size_t axis = 0; axis < std::min(rank, mostAxes); ++axis)
    for (size_t i = 0, count = choices.size(); i < count; ++i)
      choices.emplace_back(Shape(choices[i])).push_back(axis);
  return choices;
}

/// Writers differ in the axes of length 1 that they keep: a channel's scales
/// are [N, 1] or [N], and a tensor's [], [1] or [1, 1].
static bool fits(Shape grid, Shape found) {
  if (grid.size() != found.size()) {
    std::erase(grid, 1);
    std::erase(found, 1);
  }
  return grid == found;
}

static Readings findReadings(const SavedPart &part,
                             const Quantization &quantization) {
  const Shape &shape = part.codes.shape;
  DType element = part.codes.getElementType().type;
  Readings readings;
  auto consider = [&](const Encoding &encoding) {
    if (fits(encoding.getScaleShape(), part.scales->shape))
      readings.try_emplace(encoding.group, encoding.format);
  };
  auto considerAxes = [&](Plane::Group group, const std::vector<Shape> &all) {
    if (std::optional<Format> format = Format::find(element, group))
      for (const Shape &axes : all)
        consider(Encoding::get(shape, *format, axes));
  };
  auto considerAllAxes = [&](Plane::Group group) {
    considerAxes(group, listChannelAxes(shape.size()));
  };

  if (holdsExponents(*part.scales))
    considerAllAxes(mxGroup);
  if (!readings.empty())
    return readings;
  std::optional<Format> inBlocks = Format::find(element, usualBlock);
  for (const auto &[rows, columns] : quantization.blocks) {
    if (!inBlocks || shape.size() < 2 ||
        part.scales->shape.size() != shape.size())
      break;
    Shape group(shape.size() - 2, 1);
    group.push_back(std::clamp<int64_t>(shape.end()[-2], 1, rows));
    group.push_back(std::clamp<int64_t>(shape.back(), 1, columns));
    consider({shape, *inBlocks, group});
  }
  // Bytes are exponents only by MXFP8's convention, or where a config has them.
  if (!readings.empty() || part.scales->dtype == "U8")
    return readings;
  considerAllAxes(Plane::perTensor);
  if (quantization.hasChannels && shape.size() == 2)
    considerAxes(Plane::perChannel, {Shape{0}});
  if (!readings.empty())
    return readings;
  considerAllAxes(Plane::perChannel);
  if (quantization.blocks.empty() || quantization.blocks.contains({128, 128}))
    considerAllAxes(usualBlock);
  return readings;
}

static Error describeMisfit(const SavedPart &part,
                            const Quantization &quantization) {
  std::string blocks;
  for (const auto &[rows, columns] : quantization.blocks)
    blocks += concat(blocks.empty() ? "" : " or ", rows, "x", columns);
  return Error(concat(
      "the scale ", part.scales->describe(), " is ", part.scales->dtype, " ",
      printShape(part.scales->shape), ", which does not fit '", part.codes.name,
      "' of shape ", printShape(part.codes.shape),
      ": expected one float for the tensor, for each channel or for each ",
      blocks.empty() ? "128x128" : blocks,
      " block, or one byte for each 32 values; ",
      blocks.empty() ? "for other blocks, give weight_block_size in the "
                       "quantization_config of a config.json beside the weights"
                     : concat("check that '", quantization.file.string(),
                              "' belongs to these weights")));
}

void checkMethod(const SavedPart &part, const Config &config, bool hasScale) {
  if (!config.fault.empty())
    throw Error(config.fault);
  const Quantization &quantization = config.quantization;
  if (quantization.method.empty() || (quantization.needsScales() && hasScale))
    return;
  std::string claim = concat("'", quantization.file.string(),
                             "' says quant_method ", quantization.method);
  if (!quantization.needsScales())
    throw Error(concat(part.codes.describe(), " is fp8, but ", claim,
                       ", whose fp8 tensors Diecast does not read; pass the "
                       "unquantised weights"));
  throw Error(concat(
      part.codes.describe(), " has no scale beside it, though ", claim,
      "; pass the whole checkpoint, or remove that quantization_config if "
      "the values need no scale"));
}

void interpretScales(SavedPart &part, const Quantization &quantization) {
  const FileTensor &scales = *part.scales;
  if (!canBeScaled(part.codes))
    throw Error(concat(
        part.codes.describe(), " is ", part.codes.getElementType().getName(),
        " and has the scale '", scales.name,
        "' beside it, so its values could be final or could still need that "
        "scale; Diecast reads scales of fp8 tensors only: remove the scale, or "
        "apply it and save the result"));
  if (!holdsExponents(scales) && !isPlainFloat(scales.getElementType().type))
    throw Error(concat("the scale ", scales.describe(), " is ", scales.dtype,
                       "; expected F32, BF16, F16, or exponents as U8 or "
                       "F8_E8M0"));
  Readings readings = findReadings(part, quantization);
  if (readings.empty())
    throw describeMisfit(part, quantization);
  for (const auto &reading : Readings(readings))
    if (hasMark(part.codes, groupMark, printShape(reading.first)))
      readings = {reading};
  if (readings.size() > 1)
    throw Error(concat(
        "the scale ", scales.describe(), ", of shape ",
        printShape(scales.shape), ", could cover groups of ",
        printShape(readings.begin()->first), " or of ",
        printShape(readings.rbegin()->first), " values of '", part.codes.name,
        "'; save it with as many axes as that tensor, and give one block size "
        "in config.json"));
  std::tie(part.group, part.format) = *readings.begin();
}

void readScaleValues(const FileTensor &scales, int64_t first,
                     std::span<float> values) {
  int64_t count = std::ssize(values);
  if (holdsExponents(scales)) {
    std::ranges::transform(scales.readBytes(first, count), values.begin(),
                           decodeE8M0);
  } else if (DType type = scales.getElementType().type; type == DType::F32) {
    scales.read(first, count, values.data());
  } else {
    std::vector<uint16_t> codes(count);
    scales.read(first, count, codes.data());
    loadFloats(type, codes.data(), values);
  }
}

} // namespace diecast
