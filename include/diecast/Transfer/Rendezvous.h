// Lets processes that share a folder find each other.

#ifndef DIECAST_TRANSFER_RENDEZVOUS_H
#define DIECAST_TRANSFER_RENDEZVOUS_H

#include "diecast/Transfer/Transport.h"

#include <optional>

namespace diecast::transfer {

struct Rendezvous {
  /// Random, so that it tells this rendezvous from any other.
  uint64_t id = 0;
  /// The `address` that each rank gave.
  std::vector<std::string> addresses;
};

/// Waits for the first `size` ranks of `party`. Whatever an earlier rendezvous
/// left in the folder is ignored, even if its processes were killed. Throws
/// Error.
Rendezvous joinRendezvous(const std::filesystem::path &folder,
                          const Party &party, int64_t size,
                          std::string_view address);

/// Empty if there is no such file. Throws Error.
std::optional<std::string> readIfThere(const std::filesystem::path &path);

} // namespace diecast::transfer

#endif // DIECAST_TRANSFER_RENDEZVOUS_H
