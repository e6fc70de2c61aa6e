// What every kind of world does alike.

#include "diecast/Distributed/World.h"

#include "diecast/Support/Text.h"

namespace diecast {

void World::requireSame(int64_t value, const char *what) {
  std::vector<int64_t> values =
      exchange(std::vector<int64_t>(localRanks.size(), value));
  together([&] {
    for (int64_t rank = 1; rank < size; ++rank)
      if (values[rank] != values.front())
        throw Error(concat(
            "ranks 0 and ", rank, " differ in their ", what,
            "; every rank must make the same calls, with the same files"));
  });
}

void World::gatherInPlace(std::span<std::byte> whole, int64_t stride) {
  if (size == std::ssize(localRanks))
    return;
  auto getPiece = [&](int64_t rank) {
    int64_t first = std::min(rank * stride, std::ssize(whole));
    return Scatter::Piece{whole.data() + first,
                          std::min(stride, std::ssize(whole) - first)};
  };
  Scatter scatter;
  scatter.sends.resize(size);
  scatter.receives.resize(size);
  for (int64_t rank = 0; rank < size; ++rank) {
    if (rank == localRanks.front())
      continue;
    scatter.sends[rank] = {getPiece(localRanks.front())};
    scatter.receives[rank] = {getPiece(rank)};
  }
  startScatter(0, scatter);
  waitScatter(0);
}

std::string blameRank(int64_t rank, std::string_view message) {
  return concat(rank ? concat("rank ", rank, ": ") : "", message);
}

} // namespace diecast
