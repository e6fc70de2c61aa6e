// The fault that ends a process because of another one.

#ifndef DIECAST_DISTRIBUTED_PEERERROR_H
#define DIECAST_DISTRIBUTED_PEERERROR_H

#include "diecast/Support/Error.h"

namespace diecast {

/// A fault of an MPI job, which its first process reports.
class PeerError : public Error {
public:
  using Error::Error;
};

} // namespace diecast

#endif // DIECAST_DISTRIBUTED_PEERERROR_H
