// Counts the bytes that each rank stores, gathers and sends.

#include "Shares.h"

#include "Collectives.h"
#include "diecast/Numerics/ShardLayout.h"
#include "llvm/ADT/StringSet.h"

using namespace diecast;

Report::Share diecast::countBytes(const Report::Parameter &parameter) {
  if (const auto &encodings = parameter.encodings)
    return {
        parameter.bytes,
        encodings->gather.getByteSize() +
            (parameter.columnWise ? parameter.columnWise->getByteSize() : 0),
        encodings->wire.getByteSize()};
  return {parameter.bytes, parameter.bytes, parameter.bytes};
}

static int64_t countRowBytes(const Encoding &encoding, int64_t rows) {
  return rows == 0 ? 0 : encoding.withRows(rows).getByteSize();
}

static void addShards(const Report::Parameter &parameter,
                      std::vector<Report::Share> &shares) {
  const Report::Encodings &encodings = *parameter.encodings;
  int64_t step = getRowStep(parameter);
  ShardLayout::Slot slot =
      ShardLayout({&encodings.gather, 1}, {&step, 1}, shares.size()).getSlot(0);
  // Nearly all ranks have as many rows as the one before.
  int64_t rows = 0;
  Report::Share shard;
  for (auto [rank, share] : llvm::enumerate(shares)) {
    if (int64_t own = slot.getNumRows(rank); std::exchange(rows, own) != own)
      shard = {countRowBytes(encodings.storage, rows),
               countRowBytes(encodings.gather, rows) +
                   (parameter.columnWise
                        ? countRowBytes(*parameter.columnWise, rows)
                        : 0),
               countRowBytes(encodings.wire, rows)};
    share.stored += shard.stored;
    share.gathered += shard.gathered;
    share.sent += shard.sent;
  }
}

std::vector<Report::Share> diecast::countShares(const Report &report) {
  llvm::StringSet<> sharded;
  for (const Report::Group &group : report.groups)
    sharded.insert_range(group.parameters);

  std::vector<Report::Share> shares(report.ranks);
  for (const Report::Parameter &parameter : report.parameters) {
    if (parameter.encodings && sharded.contains(parameter.name)) {
      addShards(parameter, shares);
      continue;
    }
    // Every rank holds it whole, and one copy is sent.
    for (Report::Share &share : shares)
      share.stored += parameter.bytes;
    shares.front().sent += countBytes(parameter).sent;
  }
  return shares;
}
