// Runs attention in blocks: a GEMM, a softmax of each row, and another GEMM.

#include "diecast/Kernels/Attention.h"

#include "diecast/Kernels/Plan.h"
#include "diecast/Numerics/Tensor.h"

#include <numeric>

namespace diecast::cpu {
namespace {

constexpr float hidden = -std::numeric_limits<float>::infinity();

/// Some queries of all the heads that share one head of keys. Its rows are laid
/// out [query][head].
struct QueryBlock {
  int64_t item = 0;
  int64_t keyHead = 0;
  Range queries;
};

class BlockLoop {
public:
  BlockLoop(Isa isa, const Attention &attention)
      : backend(getBackend(isa)), attention(attention),
        group(std::max<int64_t>(attention.heads / attention.keyHeads, 1)),
        blockQueries(std::clamp<int64_t>(
            attention.queries, 1, std::max<int64_t>(attentionRows / group, 1))),
        blockRows(blockQueries * group),
        weightType(attention.scores == DType::F32 ? attention.compute
                                                  : attention.scores) {}

  int64_t getScratchBytes() const {
    // The last block has fewer rows, so it can take another path, and need
    // more.
    int64_t most = 0;
    for (int64_t queries :
         {blockQueries, (attention.queries - 1) % blockQueries + 1})
      for (auto describe :
           {&BlockLoop::describeScores, &BlockLoop::describeSums}) {
        Gemm gemm = (this->*describe)(queries * group, attention.keys);
        most = std::max(most, Plan(backend, gemm, 1).getScratchBytes());
      }
    std::array words = getRegionWords();
    return std::reduce(words.begin(), words.end()) * sizeof(Word) +
           roundUp(most, cacheLineBytes);
  }

  void run(void *scratch, int64_t part, int64_t parts) {
    auto *next = static_cast<Word *>(scratch);
    std::array words = getRegionWords();
    rows = reinterpret_cast<std::byte *>(std::exchange(next, next + words[0]));
    scores = std::exchange(next, next + words[1]);
    weights =
        reinterpret_cast<std::byte *>(std::exchange(next, next + words[2]));
    biases = std::exchange(next, next + words[3]);
    factors = std::exchange(next, next + words[4]);
    rowScales = std::exchange(next, next + words[5]);
    rowBiases = std::exchange(next, next + words[6]);
    // Adding a negative zero changes nothing, not even a zero's sign.
    std::fill_n(rowBiases, words[6], -0.0F);
    gemmScratch = next;
    // Parts take turns, since under a causal mask later blocks cost more.
    int64_t turn = 0;
    for (int64_t item = 0; item < attention.batch; ++item)
      for (int64_t keyHead = 0; keyHead < attention.keyHeads; ++keyHead)
        Range{0, attention.queries}.forEach(blockQueries, [&](Range queries) {
          if (turn++ % parts == part)
            compute({item, keyHead, queries});
        });
  }

private:
  static int64_t pad(int64_t words) { return roundUp(words, lineWords); }

  std::array<int64_t, 7> getRegionWords() const {
    int64_t keys = pad(attention.keys), sums = pad(attention.valueDepth);
    return {pad(blockRows * std::max(attention.depth, sums)),
            blockRows * keys,
            blockRows * keys,
            keys,
            pad(blockRows),
            sums,
            sums};
  }

  ShardedMatrix describe(const HeadRows &matrix) const {
    return {nullptr, std::max<int64_t>(attention.keys, 1), matrix.rowStride,
            matrix.type};
  }

  Gemm describeScores(int64_t count, int64_t keys) const {
    return {.m = count,
            .n = keys,
            .k = attention.depth,
            .weight = describe(attention.key),
            .contractionAxis = 1,
            .compute = attention.compute,
            .output = attention.scores,
            .input = rows,
            .inputType = attention.query.type,
            .result = scores,
            .resultColumns = pad(keys)};
  }

  Gemm describeSums(int64_t count, int64_t keys) const {
    return {.m = count,
            .n = attention.valueDepth,
            .k = keys,
            .weight = describe(attention.value),
            .contractionAxis = 0,
            .compute = attention.compute,
            .input = weights,
            .inputType = weightType,
            .result = rows,
            .resultColumns = pad(attention.valueDepth)};
  }

  /// Calls `visit(row, head, query)`.
  template <typename Visit>
  void forEachRow(const QueryBlock &block, Visit visit) const {
    int64_t row = 0;
    for (int64_t query = block.queries.begin; query < block.queries.end;
         ++query)
      for (int64_t head = 0; head < group; ++head)
        visit(row++, block.keyHead * group + head, query);
  }

  /// Those of `keys` that lie in the band of any of `queries`.
  Range findBand(Range queries, Range keys) const {
    if (attention.earliest)
      keys.begin =
          std::clamp(queries.begin + *attention.earliest, keys.begin, keys.end);
    if (attention.latest)
      keys.end =
          std::clamp(queries.end + *attention.latest, keys.begin, keys.end);
    return keys;
  }

  /// From the first to the last that any row may see. One always remains if
  /// there are any, so that a row that sees none comes out as it would have.
  Range findKeys(const QueryBlock &block) const {
    auto [first, most] = findBand(block.queries, {0, attention.keys});
    if (first == most)
      return {0, std::min<int64_t>(attention.keys, 1)};
    if (!attention.mask || attention.mask->type != DType::Bool)
      return {first, most};
    int64_t count = first + 1;
    // From the last query, which usually sees the most.
    for (int64_t query = block.queries.end; query-- > block.queries.begin;)
      for (int64_t head = 0; head < (attention.mask->headStride ? group : 1);
           ++head) {
        const std::byte *mask =
            attention.mask->at(block.item, block.keyHead * group + head, query);
        int64_t end = most;
        uint64_t eight = 0;
        for (; end >= count + 8; end -= 8)
          if (std::memcpy(&eight, mask + end - 8, 8); eight != 0)
            break;
        while (end > count && mask[end - 1] == std::byte())
          --end;
        count = end;
      }
    return {first, count};
  }

  void readBiases(int64_t item, int64_t head, int64_t query, Range keys) const {
    Range band = findBand({query, query + 1}, keys);
    std::span seen(biases + (band.begin - keys.begin), band.size());
    std::fill(biases, seen.data(), hidden);
    std::fill(seen.data() + seen.size(), biases + pad(keys.size()), hidden);
    if (!attention.mask) {
      std::ranges::fill(seen, 0.0F);
      return;
    }
    const std::byte *mask = attention.mask->at(item, head, query) +
                            band.begin * getByteWidth(attention.mask->type);
    if (attention.mask->type != DType::Bool)
      return loadFloats(attention.mask->type, mask, seen);
    std::transform(mask, mask + seen.size(), seen.data(), [](std::byte isSeen) {
      return isSeen == std::byte() ? hidden : 0.0F;
    });
  }

  void multiplyBy(Gemm gemm, const HeadRows &matrix, const QueryBlock &block,
                  int64_t firstKey) const {
    Shard shard{matrix.at(block.item, block.keyHead, firstKey)};
    gemm.weight.shards = &shard;
    Plan plan(backend, gemm, 1);
    packInput(plan, gemmScratch, 0);
    multiply(plan, gemmScratch, 0);
  }

  void compute(const QueryBlock &block) const {
    Range seen = findKeys(block);
    int64_t count = block.queries.size() * group, keys = seen.size();
    int64_t bytes = attention.depth * getByteWidth(attention.query.type);
    forEachRow(block, [&](int64_t row, int64_t head, int64_t query) {
      std::copy_n(attention.query.at(block.item, head, query), bytes,
                  rows + row * bytes);
    });
    multiplyBy(describeScores(count, keys), attention.key, block, seen.begin);

    // Powers are rounded better than probabilities: the largest is exactly 1,
    // and among many keys they do not fall below fp16's normal range.
    bool dividesLater = attention.scores == DType::F32;
    Softmax softmax{biases,     keys,           attention.scale,
                    weightType, attention.safe, dividesLater};
    bool headsDiffer = attention.mask && attention.mask->headStride != 0;
    forEachRow(block, [&](int64_t row, int64_t head, int64_t query) {
      if (headsDiffer || head % group == 0)
        readBiases(block.item, head, query, seen);
      factors[row] = backend.fp32->softmaxRow(
          softmax, scores + row * pad(keys),
          weights + row * keys * getByteWidth(weightType));
    });

    multiplyBy(describeSums(count, keys), attention.value, block, seen.begin);
    Epilogue epilogue{rowScales, rowBiases, attention.valueDepth,
                      attention.result.type, attention.result.type};
    Sums sums{reinterpret_cast<float *>(rows), pad(attention.valueDepth)};
    forEachRow(block, [&](int64_t row, int64_t head, int64_t query) {
      std::fill_n(rowScales, sums.stride, factors[row]);
      backend.fp32->finishRow(epilogue, sums.at(row, 0),
                              attention.result.at(block.item, head, query));
    });
  }

  const Backend &backend;
  const Attention &attention;
  /// The heads of queries for each head of keys.
  int64_t group;
  int64_t blockQueries;
  int64_t blockRows;
  /// The dtype of the probabilities. The second product would round fp32 ones
  /// to `compute`, so the softmax does that as it writes them.
  DType weightType;

  /// The block's queries, and later its sums.
  std::byte *rows = nullptr;
  float *scores = nullptr;
  std::byte *weights = nullptr;
  float *biases = nullptr;
  /// What each row's sums are still to be multiplied by.
  float *factors = nullptr;
  /// One row's factor for each of its sums, and biases that change nothing.
  float *rowScales = nullptr;
  float *rowBiases = nullptr;
  void *gemmScratch = nullptr;
};

bool isEmpty(const Attention &attention) {
  return !attention.batch || !attention.heads || !attention.queries ||
         !attention.valueDepth;
}

} // namespace

int64_t getScratchBytes(Isa isa, const Attention &attention) {
  return isEmpty(attention) ? 0 : BlockLoop(isa, attention).getScratchBytes();
}

void attend(Isa isa, const Attention &attention, void *scratch, int64_t part,
            int64_t parts) {
  if (!isEmpty(attention))
    BlockLoop(isa, attention).run(scratch, part, parts);
}

} // namespace diecast::cpu
