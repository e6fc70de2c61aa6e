// How the lanes of a warp hold the tiles of a tensor-core product.

#include "Ptx/Fragments.h"

#include "Ptx/Message.h"

#include <cstring>

namespace diecast::simulator::ptx {

void widenWords(Kind kind, const void *words, int count, float *into) {
  auto widen = [&]<typename T>(T, int elements, auto convert) {
    for (int i = 0; i < elements; ++i) {
      T code;
      std::memcpy(&code, static_cast<const std::byte *>(words) + i * sizeof(T),
                  sizeof(T));
      into[i] = convert(code);
    }
  };
  if (kind == Kind::BF16)
    widen(uint16_t(), 2 * count,
          [](uint32_t code) { return BF16::widen(code); });
  else if (kind == Kind::F16)
    widen(uint16_t(), 2 * count,
          [](uint32_t code) { return F16::widen(code); });
  else
    widen(uint32_t(), count, [](uint32_t code) {
      return std::bit_cast<float>(code & 0xffffe000);
    });
}

void unpackA(const Warp &warp, Kind kind, std::span<const Row> registers,
             TileA &a) {
  for (size_t i = 0; i < registers.size(); ++i) {
    std::array<float, 64> matrix;
    widenWords(kind, &warp.getRow(registers[i]), warpSize, matrix.data());
    auto place = [&]<int Width>() {
      for (int row = 0; row < 8; ++row)
        std::copy_n(&matrix[row * Width], Width,
                    &a[i % 2 * 8 + row][i / 2 * Width]);
    };
    getElementsInWord(kind) == 2 ? place.operator()<8>()
                                 : place.operator()<4>();
  }
}

void multiplyTiles(Warp &warp, const TileA &a, const TileB &b, int depth,
                   const Row *c, const Row *d) {
  using Columns = float __attribute__((vector_size(32)));
  std::array<std::array<float, 64>, 2> sums;
  for (int half = 0; half < 2; ++half) {
    std::array<Columns, 8> rows{};
    for (int k = 0; k < depth; ++k) {
      Columns columns;
      std::memcpy(&columns, &b[k], sizeof(columns));
#pragma unroll
      for (int row = 0; row < 8; ++row)
        rows[row] += a[half * 8 + row][k] * columns;
    }
    std::memcpy(&sums[half], &rows, sizeof(rows));
  }
  // Each lane has two neighbouring columns in each half. All of `c` is read
  // before any of `d` is written.
  std::array<Lanes<uint32_t>, 4> results;
#pragma unroll
  for (int i = 0; i < 4; ++i)
    for (int lane = 0; lane < warpSize; ++lane)
      results[i][lane] = std::bit_cast<uint32_t>(
          finishResult({}, sums[i / 2][2 * lane + i % 2] +
                               (c ? warp.get<float>(c[i], lane) : 0)));
  for (int i = 0; i < 4; ++i)
    warp.setRow(d[i], allLanes, results[i]);
}

void requireWholeWarp(Mask mask) {
  if (mask != allLanes)
    failLane(getFirstLane(mask), "expected all 32 lanes of the warp, found ",
             Hex{mask});
}

} // namespace diecast::simulator::ptx
