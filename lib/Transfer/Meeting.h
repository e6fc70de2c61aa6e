// Lets processes that share a folder find each other.

#ifndef DIECAST_LIB_TRANSFER_MEETING_H
#define DIECAST_LIB_TRANSFER_MEETING_H

#include "Transfer/Transport.h"

#include <optional>

namespace diecast::transfer {

struct Meeting {
  /// No other meeting has it.
  uint64_t id = 0;
  /// What each rank brought.
  std::vector<std::string> cards;
};

/// Waits for the first `size` ranks of `party`. Whatever earlier meetings left
/// in the folder is ignored, even if their processes were killed. Throws Error.
Meeting meet(const std::filesystem::path &folder, const Party &party,
             int64_t size, std::string_view card);

/// Empty if there is no such file. Throws Error.
std::optional<std::string> readIfThere(const std::filesystem::path &path);

} // namespace diecast::transfer

#endif // DIECAST_LIB_TRANSFER_MEETING_H
