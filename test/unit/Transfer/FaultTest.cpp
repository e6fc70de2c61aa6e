// After a flipped bit or a killed sender, a receiver has its previous version.

#include "Runtime/Mpirun.h"
#include "diecast/Transfer/Transfer.h"

#include <fstream>
#include <future>

namespace diecast::test {
namespace {

using namespace transfer;
using testing::StartsWith;

class Processes : public FolderTest,
                  public testing::WithParamInterface<std::string> {
protected:
  void run() {
    if (GetParam() == "mpi") {
      // Without the option, mpirun ends the receiver with the sender.
      runMpi(3, {"--enable-recovery", DIECAST_TEST_PEER, "mpi", folder},
             at("log"));
      return;
    }
    std::string command = concat(
        "for rank in 0 1 2; do timeout 120 '", DIECAST_TEST_PEER, "' ",
        GetParam(), " '", folder, "' $rank & done 2>'", at("log"), "'; wait");
    // NOLINTNEXTLINE(bugprone-command-processor): every word is the test's own.
    ASSERT_EQ(std::system(command.c_str()), 0);
  }

  std::vector<std::string> readLines(int rank) const {
    std::ifstream file(at(concat("rank-", rank)));
    std::vector<std::string> lines;
    for (std::string line; std::getline(file, line);)
      lines.push_back(line);
    return lines;
  }
};

TEST_P(Processes, AReceiverOutlivesAFlippedBitAndAKilledSender) {
  run();
  const char *culprit = GetParam() == "nccl" ? "another process" : "sender 1";
  SCOPED_TRACE(readFile(at("log")));
  EXPECT_THAT(
      readLines(2),
      ElementsAre("1: 10 11 10 11",
                  "1: 10 11 10 11 cannot receive version 2: 'b' from sender 1 "
                  "does not match its checksum; keeping version 1",
                  "3: 30 31 30 31",
                  AllOf(StartsWith("3: 30 31 30 31 cannot receive"),
                        HasSubstr(culprit), HasSubstr("died"),
                        HasSubstr("; keeping version 3"))));
  const char *second =
      GetParam() == "files"
          ? "sent 2"
          : "cannot send version 2: receiver 0 refused it: 'b' from sender 1 "
            "does not match its checksum; 0 of 1 receivers switched to it";
  EXPECT_THAT(readLines(0),
              ElementsAre("sent 1", second, "sent 3",
                          AllOf(StartsWith("cannot send version 4: "),
                                // NCCL tells of a receiver that gave up first.
                                AnyOf(HasSubstr("timed out"),
                                      HasSubstr("NCCL reports")),
                                HasSubstr(culprit))));
}

INSTANTIATE_TEST_SUITE_P(Transports, Processes,
                         testing::Values("files", "mpi", "nccl"),
                         [](const auto &test) { return test.param; });

class Folder : public FolderTest {
protected:
  /// Returns the name of the version's folder.
  std::string send(int64_t version) {
    std::vector<float> values(6, version);
    Shard shards[] = {{{"w", {}, {2, 3}, values.data()}}};
    Sender(manifest, openFiles({}, folder), 1).send(version, shards);
    return readFile(at("newest-version"));
  }

  Receiver makeReceiver() {
    return {manifest, openFiles({.rank = 1}, folder), 1};
  }

  static float readValue(const Receiver &receiver) {
    float values[6];
    Shard shards[] = {{{"w", {}, {2, 3}, values}}};
    receiver.fill(shards);
    return values[5];
  }

  static void overwrite(const std::string &path, const std::string &bytes) {
    std::ofstream(path) << bytes;
  }

  Manifest manifest{
      Manifest::Role::Wire,
      {{.name = "w",
        .encoding = Encoding::get({2, 3}, *Format::parse("mxfp8"), {0})}}};
};

TEST_F(Folder, NoByteOfAVersionCanChangeOrBeCutUnnoticed) {
  std::string good = send(1), bad = send(2), stream = at(bad + "/sender-0");
  const std::string bytes = readFile(stream);
  Receiver receiver = makeReceiver();
  for (size_t position = 0; position < bytes.size(); ++position) {
    std::string flipped = bytes;
    flipped[position] ^= char(1 << position % 8);
    for (const std::string &damaged : {flipped, bytes.substr(0, position)}) {
      overwrite(at("newest-version"), good);
      ASSERT_EQ(receiver.receive(0), 1);
      overwrite(stream, damaged);
      overwrite(at("newest-version"), bad);
      ASSERT_THAT(catchError([&] { receiver.receive(0); }),
                  HasSubstr("; keeping version 1"))
          << position;
      ASSERT_EQ(readValue(receiver), 1);
    }
  }
}

TEST_F(Folder, AnOlderVersionsDataDoesNotPassForANewerOnes) {
  std::string older = readFile(at(send(1) + "/sender-0"));
  std::string stream = at(send(2) + "/sender-0");
  // The size of the offer, and the offer.
  constexpr size_t header = 8 + 72;
  overwrite(stream, readFile(stream).substr(0, header) + older.substr(header));
  EXPECT_ERROR(makeReceiver().receive(0),
               "version 2: 'w' from sender 0 does not match its checksum");
}

TEST_F(Folder, ASenderThatFailsEndsTheOthersWait) {
  auto other = std::async(std::launch::async, [&] {
    std::unique_ptr<Transport> files =
        openFiles({.senders = 2, .rank = 1}, folder);
    files->begin(1);
    files->end("the disk is full");
  });
  Sender sender(manifest, openFiles({.senders = 2}, folder), 1);
  EXPECT_ERROR(sender.send(1, {}), "cannot send version 1: the disk is full");
  other.get();
}

TEST_F(Folder, KeepsTwoVersionsAndWhatIsNotItsOwn) {
  std::filesystem::create_directory(at("version-1-2"));
  send(7);
  std::string second = send(8), third = send(9);
  EXPECT_THAT(list(), ElementsAre(".diecast-meeting", "newest-version",
                                  "version-1-2", second, third));
  Receiver receiver = makeReceiver();
  EXPECT_EQ(receiver.receive(0), 9);
  EXPECT_FALSE(receiver.poll(0));
  EXPECT_ERROR(receiver.receive(0), "no sender has begun a new version");
  // A trainer that goes back to a checkpoint sends an earlier number.
  send(3);
  EXPECT_EQ(receiver.receive(0), 3);
  EXPECT_EQ(readValue(receiver), 3);
}

} // namespace
} // namespace diecast::test
