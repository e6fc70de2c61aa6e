// Sends each rank its rows of the gradients, and averages what arrives.

#include "Training/Gradients.h"

#include "Training/Masters.h"
#include "diecast/Support/Arithmetic.h"
#include "diecast/Support/Text.h"

#include <utility>

namespace diecast {

using namespace schedule;

/// In elements read: a few microseconds' worth.
constexpr double grain = 1 << 15;

Gradients::Gradients(const Schedule &schedule, const WeightLayout &layout,
                     World &world, const ThreadPool &pool)
    : schedule(schedule), layout(layout), world(world), pool(pool),
      firstRank(world.getLocalRanks().front()),
      localRanks(std::ssize(world.getLocalRanks())),
      trainable(findTrainable(schedule)), entries(schedule.parameters.size()) {
  int64_t total = 0;
  for (const Reduction &reduction : schedule.reductions) {
    for (auto [id, buffer] : reduction.gradients) {
      Entry &entry = entries[id];
      entry.reduce = schedule.buffers[buffer].type;
      entry.type = schedule.parameters[id].storage.format.element;
      entry.terms.resize(world.getSize());
      for (int64_t rank : world.getLocalRanks()) {
        entry.shards.push_back({.offset = total});
        total += roundUp(countBytes(entry.type, layout.getRows(id, rank).count),
                         ShardLayout::alignment);
      }
    }
    if (!isAlone()) {
      std::vector pieces(world.getSize(), std::vector<Scatter::Piece>(
                                              reduction.gradients.size()));
      scatters.push_back({pieces, pieces});
    }
  }
  memory = Memory(total, "gradients");
  for (int64_t position = 0; position < localRanks; ++position)
    setDestinations(position, {});
}

void Gradients::checkCount(std::span<void *const> destinations) const {
  if (!destinations.empty() && destinations.size() != trainable.size())
    throw Error(concat("expected destinations for ", trainable.size(),
                       " gradients, found ", destinations.size()));
}

void Gradients::setDestinations(size_t position,
                                std::span<void *const> destinations) {
  checkCount(destinations);
  for (size_t i = 0; i < trainable.size(); ++i) {
    Shard &shard = entries[trainable[i]].shards[position];
    shard.result = !destinations.empty() && destinations[i]
                       ? static_cast<std::byte *>(destinations[i])
                       : memory.get() + shard.offset;
  }
}

void Gradients::view(size_t position, std::vector<TensorView> &outputs) const {
  for (ParameterId id : trainable)
    outputs.push_back({"grad." + schedule.parameters[id].names.front(),
                       {entries[id].type},
                       layout.getShardShape(id, firstRank + position),
                       entries[id].shards[position].result});
}

// Where the dtypes allow it, one peer's values arrive in the result itself. Two
// ranks then need no scratch at all.
int64_t Gradients::getScratchBytes(ReductionId id) const {
  if (isAlone())
    return 0;
  int64_t bytes = 0;
  for (const Gradient &gradient : schedule.reductions[id].gradients) {
    const Entry &entry = entries[gradient.parameter];
    bytes += (world.getSize() - 1 - (entry.reduce == entry.type)) *
             countBytes(entry.reduce,
                        layout.getRows(gradient.parameter, firstRank).count);
  }
  return bytes;
}

void Gradients::setSource(size_t position, ParameterId id, const void *whole) {
  entries[id].shards[position].source = static_cast<const std::byte *>(whole);
}

void Gradients::start(ReductionId id, std::byte *scratch) {
  if (isAlone())
    return;
  Scatter &scatter = scatters[id];
  const std::vector<Gradient> &gradients = schedule.reductions[id].gradients;
  int64_t firstPeer = firstRank == 0;
  for (int64_t peer = 0; peer < world.getSize(); ++peer) {
    if (peer == firstRank)
      continue;
    for (size_t i = 0; i < gradients.size(); ++i) {
      ParameterId parameter = gradients[i].parameter;
      Entry &entry = entries[parameter];
      auto [first, count] = layout.getRows(parameter, peer);
      scatter.sends[peer][i] = {entry.shards[0].source +
                                    countBytes(entry.reduce, first),
                                countBytes(entry.reduce, count)};
      int64_t bytes =
          countBytes(entry.reduce, layout.getRows(parameter, firstRank).count);
      entry.terms[peer] = peer == firstPeer && entry.reduce == entry.type
                              ? entry.shards[0].result
                              : std::exchange(scratch, scratch + bytes);
      scatter.receives[peer][i] = {entry.terms[peer], bytes};
    }
  }
  world.startScatter(id, scatter);
}

void Gradients::finish(ReductionId id) {
  if (!isAlone())
    world.waitScatter(id);
  for (const Gradient &gradient : schedule.reductions[id].gradients) {
    Entry &entry = entries[gradient.parameter];
    for (int64_t position = 0; position < localRanks; ++position) {
      auto [first, count] =
          layout.getRows(gradient.parameter, firstRank + position);
      if (count == 0)
        continue;
      for (int64_t sender = 0; sender < localRanks; ++sender)
        entry.terms[firstRank + sender] =
            entry.shards[sender].source + countBytes(entry.reduce, first);
      average(entry, entry.terms, count, {entry.reduce, world.getSize()},
              entry.shards[position].result);
    }
  }
}

void Gradients::store(size_t position, ParameterId id, const void *rows,
                      float divisor) {
  const Entry &entry = entries[id];
  const auto *term = static_cast<const std::byte *>(rows);
  MeanDivisors divisors(entry.reduce, /*ranks=*/1);
  divisors.after = divisor;
  average(entry, {&term, 1}, layout.getRows(id, firstRank + position).count,
          divisors, entry.shards[position].result);
}

void Gradients::average(const Entry &entry,
                        std::span<const std::byte *const> terms, int64_t count,
                        MeanDivisors divisors, std::byte *result) const {
  int64_t parts = pool.countParts(double(count) * terms.size(), grain);
  pool.run(parts, [&](int64_t part) {
    Share share(count, part, parts);
    storeMean(terms, entry.reduce, divisors, share.begin, share.end, entry.type,
              result);
  });
}

} // namespace diecast
