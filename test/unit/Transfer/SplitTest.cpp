// However senders split a tensor's rows, a receiver gets the same bytes.

#include "Support/Testing.h"
#include "diecast/Numerics/Codec.h"
#include "diecast/Support/Text.h"
#include "diecast/Transfer/Links.h"
#include "diecast/Transfer/Transfer.h"

#include <deque>
#include <future>
#include <map>

namespace diecast::test {
namespace {

using namespace transfer;

/// The messages between threads, by the ranks that they go from and to.
struct Post {
  std::mutex mutex;
  std::map<std::pair<int64_t, int64_t>, std::deque<Bytes>> queues;
};

class ThreadLinks final : public Links {
public:
  ThreadLinks(Post &post, int64_t rank) : post(post), rank(rank) {}

  void startSending(int64_t to, ByteSpan message) override {
    std::scoped_lock lock(post.mutex);
    post.queues[{rank, to}].emplace_back(message.begin(), message.end());
  }
  std::optional<size_t> probe(int64_t from) override {
    std::scoped_lock lock(post.mutex);
    const std::deque<Bytes> &queue = post.queues[{from, rank}];
    return queue.empty() ? std::nullopt : std::optional(queue.front().size());
  }
  void startReceiving(int64_t from, std::span<std::byte> message) override {
    std::scoped_lock lock(post.mutex);
    std::deque<Bytes> &queue = post.queues[{from, rank}];
    std::ranges::copy(queue.front(), message.begin());
    queue.pop_front();
  }
  bool hasSent(int64_t) override { return true; }
  bool hasReceived(int64_t) override { return true; }

private:
  Post &post;
  int64_t rank;
};

/// Senders of the tensor `w` and a receiver, in one process.
class Endpoints {
public:
  Endpoints(const Manifest::Tensor &tensor, int64_t numSenders,
            int64_t threads = 1)
      : manifest(Manifest::Role::Wire, {tensor}),
        receiver(manifest, open({numSenders, 1, numSenders, 60}), threads) {
    for (int64_t rank = 0; rank < numSenders; ++rank)
      senders.emplace_back(manifest, open({numSenders, 1, rank, 60}), threads);
  }

  /// Each sender has its `rows` of `values`. Returns what the receiver says,
  /// and expects all senders to fail if it does.
  std::string send(const std::vector<float> &values, std::vector<Rows> rows) {
    const Encoding &encoding = manifest.getTensors()[0].encoding;
    ++version;
    std::vector<std::future<std::string>> outcomes;
    outcomes.reserve(senders.size());
    for (size_t rank = 0; rank < senders.size(); ++rank)
      outcomes.push_back(std::async(std::launch::async, [&, rank] {
        auto [first, count] = rows[rank];
        Shard shard{{"w",
                     {},
                     encoding.shape,
                     values.data() + first * encoding.getNumColumns()},
                    first};
        shard.view.shape[0] = count;
        return catchError([&] { senders[rank].send(version, {&shard, 1}); });
      }));
    std::string said = catchError([&] { receiver.receive(60); });
    for (std::future<std::string> &outcome : outcomes)
      EXPECT_EQ(outcome.get() == "no error", said == "no error") << said;
    return said;
  }

private:
  /// Some messages are several parts long, and some fill their last.
  std::unique_ptr<Transport> open(const Party &party) {
    return openLinks(party, std::make_unique<ThreadLinks>(post, party.rank),
                     72);
  }

  Post post;
  Manifest manifest;
  std::deque<Sender> senders;
  int64_t version = 0;

public:
  Receiver receiver;
};

void expectWholeEncoding(const Receiver &receiver, const Encoding &encoding,
                         const std::vector<float> &values) {
  Format format = encoding.format;
  std::vector<float> scales(encoding.getNumScales());
  Bytes codes(encoding.getCodes().getByteSize()), gotCodes(codes);
  Bytes stored(encoding.getPlane(scalePlane).getByteSize()), gotStored(stored);
  if (format.isScaled()) {
    updateAmax(encoding, 0, values, scales.data());
    computeScales(format, scales);
    storeScales(format.getOnlyScale().type, scales, stored.data());
  }
  encode(encoding, 0, values, scales.data(), codes.data());
  receiver.read("w", {gotCodes.data(), gotStored.data()});
  EXPECT_TRUE(gotCodes == codes);
  EXPECT_TRUE(gotStored == stored);

  std::vector<float> decoded(values.size()), filled(values.size());
  decode(encoding, 0, codes.data(), scales.data(), decoded);
  Shard whole{{"w", {}, encoding.shape, filled.data()}};
  receiver.fill({&whole, 1});
  EXPECT_TRUE(filled == decoded);
}

TEST(Split, AnyRowsOnAnySendersGiveTheBytesOfTheWhole) {
  std::mt19937 random = makeGenerator();
  auto pick = [&](int64_t count) { return int64_t(random() % count); };
  const char *formats[] = {"fp32",
                           "bf16",
                           "fp16",
                           "fp8_e4m3fnuz",
                           "fp8_e5m2:tensor",
                           "fp8_e4m3:channel",
                           "fp8_e4m3:block",
                           "mxfp8",
                           "mxfp8:floor"};
  for (size_t trial = 0; trial < 180; ++trial) {
    // The first are large enough to be cast on several threads.
    bool isLarge = trial < std::size(formats);
    std::vector<int64_t> shape{1 + pick(300), pick(140)}, channels{pick(2)};
    if (isLarge) {
      shape = {700, 413};
    } else if (pick(4) == 0) {
      shape = {1 + pick(5), 1 + pick(140), 1 + pick(40)};
      channels = {0, 1 + pick(2)};
    }
    Encoding encoding = Encoding::get(
        shape, *Format::parse(formats[trial % std::size(formats)]), channels);
    std::vector<float> values(encoding.getNumElements());
    for (float &value : values)
      value = std::ldexp(float(pick(2001) - 1000), -int(pick(20)));

    std::vector<int64_t> cuts{0, shape[0]};
    for (int64_t more = isLarge ? 1 : pick(5); more > 0; --more)
      cuts.push_back(pick(shape[0] + 1));
    std::ranges::sort(cuts);
    std::vector<Rows> rows;
    for (size_t i = 1; i < cuts.size(); ++i)
      rows.push_back({cuts[i - 1], cuts[i] - cuts[i - 1]});
    // A replica, as in hybrid sharding.
    rows.push_back(rows.front());
    std::ranges::shuffle(rows, random);

    SCOPED_TRACE(concat("trial ", trial, ": ", encoding.format.getName(), " ",
                        printShape(shape), " cut at ", printShape(cuts)));
    Endpoints endpoints(
        {.name = "w", .encoding = encoding, .failOnOverflow = false},
        std::ssize(rows), isLarge ? 3 : 1);
    ASSERT_EQ(endpoints.send(values, rows), "no error");
    expectWholeEncoding(endpoints.receiver, encoding, values);
  }
}

TEST(Split, ARefusedVersionLeavesAllInStepForTheNext) {
  Encoding encoding{{4}, {DType::E4M3}, {}};
  Endpoints endpoints({.name = "w", .encoding = encoding}, 2);
  const std::vector<float> first{1, 2, 3, 4}, last{5, 6, 7, 8};
  const std::vector<Rows> halves{{0, 2}, {2, 2}};
  ASSERT_EQ(endpoints.send(first, halves), "no error");
  EXPECT_THAT(endpoints.send(last, {{0, 2}, {3, 1}}),
              HasSubstr("the 4 rows of 'w' between them, found 2 from row 0 on "
                        "sender 0, 1 from row 3 on sender 1"));
  EXPECT_THAT(endpoints.send(last, {{0, 3}, {2, 2}}),
              HasSubstr("the 4 rows of 'w'"));
  EXPECT_THAT(endpoints.send(last, {{0, 0}, {0, 0}}),
              HasSubstr("no sender was given 'w'"));
  EXPECT_THAT(endpoints.send(last, {{0, 2}, {2, 3}}),
              HasSubstr("sender 1: expected rows of 'w', which is [4]"));
  EXPECT_THAT(
      endpoints.send({5, 6, 7, 1000}, halves),
      AllOf(HasSubstr("`overflow: error`"), HasSubstr("keeping version 1")));
  expectWholeEncoding(endpoints.receiver, encoding, first);
  ASSERT_EQ(endpoints.send(last, halves), "no error");
  expectWholeEncoding(endpoints.receiver, encoding, last);
}

TEST(Replies, TheSenderLearnsWhichReceiverRefused) {
  Post post;
  auto open = [&](int64_t rank) {
    return openLinks({1, 2, rank, 60},
                     std::make_unique<ThreadLinks>(post, rank));
  };
  auto describe = [](DType type) {
    return Manifest(Manifest::Role::Wire,
                    {{.name = "w", .encoding = {{1}, {type}, {}}}});
  };
  Sender sender(describe(DType::F32), open(0), 1);
  Receiver right(describe(DType::F32), open(1), 1);
  Receiver wrong(describe(DType::BF16), open(2), 1);
  float value = 1;
  Shard shard{{"w", {}, {1}, &value}};
  for (int64_t version : {1, 2}) {
    auto said = std::async(std::launch::async, [&] {
      return catchError([&] { sender.send(version, {&shard, 1}); });
    });
    EXPECT_EQ(right.receive(60), version);
    EXPECT_ERROR(wrong.receive(60), "different manifests");
    EXPECT_THAT(said.get(),
                AllOf(HasSubstr("receiver 1 refused it: sender 0 and receiver "
                                "1 have different manifests"),
                      HasSubstr("1 of 2 receivers switched")));
  }
}

} // namespace
} // namespace diecast::test
