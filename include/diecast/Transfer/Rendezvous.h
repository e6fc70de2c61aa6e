// Lets processes that share a folder find each other.

#ifndef DIECAST_TRANSFER_RENDEZVOUS_H
#define DIECAST_TRANSFER_RENDEZVOUS_H

#include "diecast/Transfer/Transport.h"

#include <optional>

namespace diecast::transfer {

struct Rendezvous {
  /// No other rendezvous has it.
  uint64_t id = 0;
  /// What each rank brought.
  std::vector<std::string> addresses;
};

/// Waits for the first `size` ranks of `party`. Whatever any earlier one left
/// in the folder is ignored, even if their processes were killed. Throws Error.
Rendezvous meet(const std::filesystem::path &folder, const Party &party,
                int64_t size, std::string_view address);

/// Empty if there is no such file. Throws Error.
std::optional<std::string> readIfThere(const std::filesystem::path &path);

} // namespace diecast::transfer

#endif // DIECAST_TRANSFER_RENDEZVOUS_H
