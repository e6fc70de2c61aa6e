// Several GEMMs of one input, which pack it once and share one set of parts.

#ifndef DIECAST_KERNELS_MERGEDGEMM_H
#define DIECAST_KERNELS_MERGEDGEMM_H

#include "diecast/Kernels/Plan.h"

#include <functional>
#include <memory_resource>
#include <span>

namespace diecast::cpu {

/// The same block of every product's result, in a part's own scratch memory.
struct Piece {
  /// Each product has room for a multiple of this many elements.
  static constexpr int64_t unit = 64;

  /// The block of the product at `position`, dense and in its `resultType`.
  std::byte *get(size_t position) const { return data + position * stride; }

  Block block;
  std::byte *data = nullptr;
  int64_t stride = 0;
};

/// Each product has the bits that it would have alone. Making one of these
/// allocates nothing, unless it has more than four products.
class MergedGemm {
public:
  /// `products` must outlive it. They agree in their input, `m`, `k`, `compute`
  /// and `contractionAxis`, and have no `rowIndices`. With `inPieces` they also
  /// agree in `n`, and their `result` is not used.
  MergedGemm(const Backend &backend, std::span<const Gemm> products,
             int64_t parts, bool inPieces);

  /// These three are as in Gemm.h.
  int64_t getScratchBytes() const {
    return packedBytes + parts * getPartBytes();
  }
  void packInput(std::byte *scratch, int64_t part, int64_t packers) const;
  void multiply(std::byte *scratch, int64_t part) const;

  /// With `inPieces`, calls `use` with each piece of the part as soon as it is
  /// computed. The next piece then takes its place.
  void multiply(std::byte *scratch, int64_t part,
                const std::function<void(const Piece &)> &use) const;

private:
  struct Product {
    Plan plan;
    /// Where in scratch its packed input lies.
    int64_t packedOffset = 0;
    /// False if it reads the packed input of an earlier product.
    bool packs = false;
  };

  int64_t getPartBytes() const {
    return workspaceBytes + std::ssize(products) * pieceStride;
  }
  const Plan &getLeader() const;

  int64_t parts;
  int64_t packedBytes = 0;
  /// A part has one workspace, which its products use in turn, and one piece.
  int64_t workspaceBytes = 0;
  int64_t pieceChannels = 0;
  int64_t pieceStride = 0;

  alignas(Product) std::byte room[4 * sizeof(Product)];
  std::pmr::monotonic_buffer_resource memory{room, sizeof(room)};
  /// Those that have any elements.
  std::pmr::vector<Product> products{&memory};
};

} // namespace diecast::cpu

#endif // DIECAST_KERNELS_MERGEDGEMM_H
