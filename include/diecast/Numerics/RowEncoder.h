// The one encoder of weights, for loading, converting, sending, reporting and
// constants.

#ifndef DIECAST_NUMERICS_ROWENCODER_H
#define DIECAST_NUMERICS_ROWENCODER_H

#include "diecast/Numerics/Codec.h"

#include <array>
#include <functional>
#include <mutex>

namespace diecast {

/// A weight passes through its storage format, and then its gather format.
constexpr size_t maxStages = 2;
using StageLosses = std::array<Losses, maxStages>;

/// Takes a tensor's values through one encoding, or through two in turn, which
/// are its stages. The tensor may be whole bands of a larger one. Only a chunk
/// is ever in fp32, so values are read once for each scaled stage's maxima, and
/// once more to encode them:
///
///   for each stage:
///     measure, on each stretch of elements that the caller has
///     raise getMaxima to those of other ranks, if any have rows of a group
///     makeScales
///   encode, on each stretch; then storePlane and takeLosses
///
/// Threads may call measure, encode and takeLosses at once. The bytes depend
/// neither on the threads nor on how the stretches are cut. Members throw Error
/// for a format that they cannot encode.
class RowEncoder {
public:
  /// Small enough to stay in a core's own cache from reading to encoding.
  static constexpr int64_t usualChunk = 1 << 14;

  /// Where values come from.
  struct Source {
    /// Gives the elements from position `first` as loadForEncoding does, for
    /// the first stage's format.
    std::function<Losses(int64_t first, std::span<float> values, Format)> read;
    int64_t chunkElements = usualChunk;
  };

  /// Consecutive elements that have just been encoded.
  struct Chunk {
    int64_t first = 0;
    /// As the last stage took them.
    std::span<const float> values;
    const std::byte *codes = nullptr;
  };

  explicit RowEncoder(std::vector<Encoding> encodings);

  /// Raises a stage's maxima by `count` elements from position `first`. Earlier
  /// stages must have their scales. It reads nothing if the stage is unscaled.
  void measure(size_t stage, const Source &source, int64_t first,
               int64_t count);
  /// The largest finite magnitude so far in each group, laid out as the scales.
  std::span<float> getMaxima(size_t stage);
  /// Turns the maxima into scales.
  void makeScales(size_t stage);
  /// Does all of that for every stage, if `source` has the whole tensor.
  void findScales(const Source &source);

  /// Writes the last stage's codes from `codes` on, unless that is null, and
  /// shows each chunk to `visit`.
  void encode(const Source &source, int64_t first, int64_t count,
              std::byte *codes,
              const std::function<void(const Chunk &)> &visit = nullptr);
  /// The values that a chunk's codes stand for.
  void decode(const Chunk &chunk, std::span<float> values) const;
  /// Writes entries of one of the planes after the last stage's codes.
  void storePlane(size_t plane, Stretch entries, std::byte *destination) const;
  /// What each stage has lost in `encode` since the last call.
  StageLosses takeLosses();

private:
  struct Stage {
    Encoding encoding;
    /// Maxima until makeScales. Empty until they are first needed.
    std::vector<float> scales;
  };

  template <typename Function>
  StageLosses forEachChunk(size_t stage, const Source &source, int64_t first,
                           int64_t count, Function function) const;

  std::vector<Stage> stages;
  /// Guards the maxima and the losses.
  std::mutex mutex;
  StageLosses losses;
};

} // namespace diecast

#endif // DIECAST_NUMERICS_ROWENCODER_H
