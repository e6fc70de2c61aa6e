// Reads one of a model's tensors, however a checkpoint holds it.

#ifndef DIECAST_CHECKPOINT_SAVEDTENSOR_H
#define DIECAST_CHECKPOINT_SAVEDTENSOR_H

#include "diecast/Checkpoint/Safetensors.h"
#include "diecast/Numerics/Codec.h"

namespace diecast {

/// A tensor in a file, with the scales beside it.
struct SavedPart {
  /// Its name, with the model's prefix in place of the checkpoint's.
  std::string name;
  FileTensor codes;
  std::optional<FileTensor> scales;
  /// As Encoding::group.
  std::vector<int64_t> group;
  /// If it has scales, the format that they are nearest to, though its blocks
  /// may be of another size. It is `mxfp8` or `:block` where the checkpoint
  /// says so. One scale for a small matrix is otherwise a `:tensor`'s, and one
  /// for each row a `:channel`'s.
  Format format;
};

/// Its values are those of its parts, one after another. There is one part,
/// except in a stack of experts that were saved one by one. Positions are
/// row-major, and any number of threads may read at once. Reading throws Error.
class SavedTensor {
public:
  /// The parts are alike in shape, dtype and groups.
  SavedTensor(std::vector<int64_t> shape, std::vector<SavedPart> parts);

  const std::vector<int64_t> &getShape() const { return shape; }
  const std::vector<SavedPart> &getParts() const { return parts; }
  ElementType getElementType() const { return element; }
  bool isScaled() const { return parts.front().scales.has_value(); }
  bool isQuantised() const {
    return isScaled() || Format(element.type).isQuantised();
  }
  std::string describe() const { return parts.front().codes.describe(); }

  /// True if it is already in `encoding`, so that readPlane gives
  /// it byte for byte. A file does not say how MX scales were rounded, so both
  /// MX formats hold it.
  bool holds(const Encoding &encoding) const;

  /// The format that holds it, for a weight with these channel axes. There is
  /// none for blocks of another size, or scales along another axis.
  std::optional<Format>
  findFormat(const std::vector<int64_t> &channelAxes) const;

  /// Copies elements, unconverted.
  void readCodes(int64_t first, int64_t count, void *destination) const;

  /// Copies entries of a plane of an `encoding` that holds it. After the codes,
  /// they must be whole rows of the plane.
  void readPlane(const Encoding &encoding, size_t plane, Stretch entries,
                 void *destination) const;

  /// Decodes values, with their scales applied, that are to be encoded in
  /// `format`. Only fp64 values can have losses; see narrowDoubles.
  Losses readFloats(int64_t first, std::span<float> values,
                    Format format) const;

  /// Converts elements exactly. Requires getElementType().widensTo(type).
  void readWidened(int64_t first, int64_t count, DType type,
                   void *destination) const;

private:
  bool holdsGroups(const std::vector<int64_t> &group) const;

  std::vector<int64_t> shape;
  std::vector<SavedPart> parts;
  ElementType element;
  int64_t partElements;
  /// True if each of several parts has one scale, and all are the same.
  bool hasOneScale = false;
};

} // namespace diecast

#endif // DIECAST_CHECKPOINT_SAVEDTENSOR_H
