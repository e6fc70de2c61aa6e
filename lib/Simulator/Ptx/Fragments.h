// How the lanes of a warp hold the tiles of a tensor-core product.

#ifndef DIECAST_LIB_SIMULATOR_PTX_FRAGMENTS_H
#define DIECAST_LIB_SIMULATOR_PTX_FRAGMENTS_H

#include "Ptx/Floats.h"
#include "Ptx/Warp.h"

namespace diecast::simulator::ptx {

/// A warp multiplies 16 rows of A, at a depth of up to 16, by 8 columns of B at
/// a time. Every fragment is made of 8-row matrices, one to a register, in
/// which lane l holds part l % 4 of row l / 4.
inline constexpr int maxDepth = 16;
using TileA = std::array<std::array<float, maxDepth>, 16>;
/// By depth, then column.
using TileB = std::array<std::array<float, 8>, maxDepth>;

/// Widens the elements in `count` words: two to a word, or one of tf32.
void widenWords(Kind kind, const void *words, int count, float *into);

inline int getElementsInWord(Kind kind) { return kind == Kind::TF32 ? 1 : 2; }

/// The registers go down the rows first, and then along the depth.
void unpackA(const Warp &warp, Kind kind, std::span<const Row> registers,
             TileA &a);

/// Sets the four registers of `d` to a * b, plus those of `c` unless it is
/// null.
void multiplyTiles(Warp &warp, const TileA &a, const TileB &b, int depth,
                   const Row *c, const Row *d);

/// Checks that no lane has left, as tensor cores need all.
void requireWholeWarp(Mask mask);

} // namespace diecast::simulator::ptx

#endif // DIECAST_LIB_SIMULATOR_PTX_FRAGMENTS_H
