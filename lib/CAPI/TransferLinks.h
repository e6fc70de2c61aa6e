// A transport whose messages the Python package moves.

#ifndef DIECAST_LIB_CAPI_TRANSFERLINKS_H
#define DIECAST_LIB_CAPI_TRANSFERLINKS_H

#include "diecast/Transfer/Transport.h"

/// The members of transfer::Links as C functions. One that fails writes why to
/// `fault`, which has 512 bytes.
struct DiecastLinks {
  using Call = int64_t (*)(int64_t peer, const void *data, int64_t bytes,
                           char *fault);

  /// What each other process passes to `connect`.
  const char *address;
  int64_t addressBytes;
  int64_t longestMessage;
  Call connect;
  Call startSending;
  /// Returns -1 if no message is there.
  Call probe;
  Call startReceiving;
  Call hasSent;
  Call hasReceived;
};

namespace diecast::capi {

/// The processes find each other in `folder`. Throws Error.
std::unique_ptr<transfer::Transport>
openForeignLinks(const transfer::Party &party,
                 const std::filesystem::path &folder,
                 const DiecastLinks &calls);

} // namespace diecast::capi

#endif // DIECAST_LIB_CAPI_TRANSFERLINKS_H
