// One all-to-all whose pieces are sent from, and received at, their own places.

#ifndef DIECAST_LIB_DISTRIBUTED_MPISCATTER_H
#define DIECAST_LIB_DISTRIBUTED_MPISCATTER_H

#include "diecast/Distributed/Mpi.h"
#include "diecast/Distributed/World.h"

namespace diecast {

/// It keeps its datatypes for as long as the pieces stay where they are.
class MpiScatter {
public:
  MpiScatter() = default;
  MpiScatter(const MpiScatter &) = delete;
  ~MpiScatter();

  /// Collective. Throws Error.
  void start(const Scatter &scatter, MPI_Comm among, MPI_Request &request);

private:
  /// The arguments for sending, or for receiving, by rank.
  struct Side {
    void describe(const std::vector<std::vector<Scatter::Piece>> &pieces);
    void clear();

    std::vector<int> counts;
    std::vector<int> displacements;
    /// Their addresses count from this object.
    std::vector<MPI_Datatype> types;
  };

  Scatter described;
  Side sends;
  Side receives;
};

} // namespace diecast

#endif // DIECAST_LIB_DISTRIBUTED_MPISCATTER_H
