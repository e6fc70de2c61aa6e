// What every kind of world does alike.

#include "diecast/Distributed/World.h"

#include "diecast/Support/Memory.h"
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

std::string World::findOtherHosts() const {
  if (hostSize == size)
    return "";
  return concat("all ", size, " ranks on one host, found ", hostSize);
}

void World::allocateOwnShards(int64_t bytes, GatherMode wanted,
                              const std::string &obstacle, Memory &memory) {
  together([&] {
    if (wanted == GatherMode::Direct && !obstacle.empty())
      throw Error(concat("direct gathers need ", obstacle,
                         "; use --gather collective"));
    memory = Memory(bytes, "weights");
    shards[localRanks.front()] = memory.get();
  });
}

std::string World::describeDisorder(int64_t runs, int64_t works) {
  return concat("rank ", runs, " runs the model while rank ", works,
                " makes another call; every rank must make the same calls in "
                "the same order");
}

std::string blameRank(int64_t rank, std::string_view message) {
  return concat(rank ? concat("rank ", rank, ": ") : "", message);
}

} // namespace diecast
