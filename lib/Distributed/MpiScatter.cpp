// Describes scattered pieces of memory to MPI, so that nothing is packed.

#include "MpiScatter.h"

namespace diecast {

/// MPI counts in ints, and a gradient can exceed 2 GiB.
constexpr int64_t longestBlock = 1 << 30;

MpiScatter::~MpiScatter() {
  if (!Mpi::get().isUsable())
    return;
  sends.clear();
  receives.clear();
}

void MpiScatter::Side::clear() {
  for (size_t rank = 0; rank < counts.size(); ++rank)
    if (counts[rank])
      Mpi::get().typeFree(&types[rank]);
  counts.clear();
}

void MpiScatter::Side::describe(
    const std::vector<std::vector<Scatter::Piece>> &pieces) {
  Mpi &mpi = Mpi::get();
  clear();
  counts.assign(pieces.size(), 0);
  displacements.assign(pieces.size(), 0);
  types.assign(pieces.size(), mpi.byte);
  for (size_t rank = 0; rank < pieces.size(); ++rank) {
    std::vector<int> lengths;
    std::vector<MPI_Aint> offsets;
    for (auto [data, bytes] : pieces[rank]) {
      for (int64_t at = 0; at < bytes; at += longestBlock) {
        lengths.push_back(std::min(bytes - at, longestBlock));
        offsets.push_back(reinterpret_cast<intptr_t>(data + at) -
                          reinterpret_cast<intptr_t>(this));
      }
    }
    if (lengths.empty())
      continue;
    mpi.check(mpi.typeCreateHindexed(lengths.size(), lengths.data(),
                                     offsets.data(), mpi.byte, &types[rank]));
    counts[rank] = 1;
    mpi.check(mpi.typeCommit(&types[rank]));
  }
}

void MpiScatter::start(const Scatter &scatter, MPI_Comm among,
                       MPI_Request &request) {
  if (scatter.sends != described.sends)
    sends.describe(scatter.sends);
  if (scatter.receives != described.receives)
    receives.describe(scatter.receives);
  described = scatter;
  Mpi &mpi = Mpi::get();
  mpi.check(mpi.ialltoallw(
      &sends, sends.counts.data(), sends.displacements.data(),
      sends.types.data(), &receives, receives.counts.data(),
      receives.displacements.data(), receives.types.data(), among, &request));
}

} // namespace diecast
