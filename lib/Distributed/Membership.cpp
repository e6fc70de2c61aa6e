// Joins and leaves an MPI job, and all-reduces its processes' status.

#include "Membership.h"

#include "diecast/Distributed/Watchdog.h"
#include "diecast/Support/Error.h"

#include <iostream>
#include <list>
#include <vector>

namespace diecast {

/// In the order of joining, which is the same in every process. It is never
/// destroyed, since MPI may be finalised after static destructors have run.
static std::list<Membership> &getMemberships() {
  static auto *memberships = new std::list<Membership>;
  return *memberships;
}

Membership &Membership::join() {
  Mpi &mpi = Mpi::get();
  if (!mpi.isUsable())
    throw Error("this process has left its MPI job, so it cannot join again");
  // MPI_Finalize deletes this attribute first, whoever calls it.
  static std::once_flag hooked;
  std::call_once(hooked, [&] {
    int key = 0;
    mpi.check(mpi.commCreateKeyval(
        [](MPI_Comm, int, void *, void *, void *, int *isCopied) {
          *isCopied = 0;
          return MPI_SUCCESS;
        },
        leaveAll, &key, nullptr));
    mpi.check(mpi.commSetAttr(mpi.self, key, nullptr));
  });
  Membership membership;
  membership.request = mpi.noRequest;
  mpi.check(mpi.commDup(mpi.world, &membership.all));
  mpi.check(mpi.commSetErrhandler(membership.all, mpi.errorsReturn));
  mpi.check(mpi.commRank(membership.all, &membership.rank));
  freeDeserted(membership.all);
  return getMemberships().emplace_back(membership);
}

void Membership::freeDeserted(MPI_Comm among) {
  Mpi &mpi = Mpi::get();
  std::list<Membership> &memberships = getMemberships();
  if (memberships.empty())
    return;
  std::vector<int64_t> deserted;
  for (const Membership &membership : memberships)
    deserted.push_back(membership.hasLeft);
  mpi.check(mpi.allreduce(MPI_IN_PLACE, deserted.data(), deserted.size(),
                          mpi.int64, mpi.min, among));
  auto next = memberships.begin();
  for (int64_t isDeserted : deserted) {
    auto membership = next++;
    if (!isDeserted)
      continue;
    mpi.await(membership->request);
    if (membership->window)
      mpi.check(mpi.winFree(&membership->window));
    mpi.check(mpi.commFree(&membership->all));
    memberships.erase(membership);
  }
}

void Membership::startReduction(JobStatus own) {
  Mpi &mpi = Mpi::get();
  status = own;
  mpi.check(mpi.iallreduce(MPI_IN_PLACE, &status,
                           sizeof(JobStatus) / sizeof(int64_t), mpi.int64,
                           mpi.min, all, &request));
}

// This is where a rank waits for another's work. It gives up by throwing, and
// not by the watchdog, so that files half written are removed.
JobStatus Membership::reduceStatus(JobStatus own, double timeout) {
  Mpi &mpi = Mpi::get();
  startReduction(own);
  if (!mpi.await(request, timeout, /*maySleep=*/true)) {
    mpi.abandoned = true;
    throw Error(describeTimeout(timeout, "catch up"));
  }
  brokenUp = status.leaves != JobStatus::nobody &&
             std::min(status.runs, status.works) != JobStatus::nobody;
  return status;
}

void Membership::leave() {
  try {
    if (!hasLeft && !brokenUp && Mpi::get().isUsable())
      startReduction({.leaves = rank});
  } catch (const Error &) {
    Mpi::get().abandoned = true;
  }
  hasLeft = true;
}

int Membership::leaveAll(MPI_Comm, int, void *, void *) {
  Mpi &mpi = Mpi::get();
  for (Membership &membership : getMemberships())
    membership.leave();
  try {
    Watchdog watchdog(mpi.timeout, "leave the job");
    for (Membership &membership : getMemberships())
      if (!mpi.abandoned)
        mpi.await(membership.request, /*seconds=*/0, /*maySleep=*/true);
  } catch (const Error &) {
    mpi.abandoned = true;
  }
  if (!mpi.abandoned)
    return MPI_SUCCESS;
  // A host is finalising, which would wait for ever for a rank that has hung.
  std::cerr << "diecast: error: this process is out of step with its MPI job, "
               "after an earlier error, and so ends the job\n";
  std::_Exit(1);
}

} // namespace diecast
