// Keeps a fork from copying a session that another thread is rearranging.

#ifndef DIECAST_LIB_CAPI_FORKLOCK_H
#define DIECAST_LIB_CAPI_FORKLOCK_H

#include <shared_mutex>

namespace diecast::capi {

/// A fork waits until no thread holds one of these. A run needs none, since it
/// only computes into memory that the child's next run overwrites.
[[nodiscard]] std::shared_lock<std::shared_mutex> delayForks();

} // namespace diecast::capi

#endif // DIECAST_LIB_CAPI_FORKLOCK_H
