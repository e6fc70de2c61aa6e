// One process of a transfer in which sender 1 flips a bit, and later dies.
//
// Usage: files|mpi|nccl FOLDER [RANK]. Ranks 0 and 1 send, and rank 2 receives.
// Each writes a line for each version to FOLDER/rank-RANK.

#include "diecast/Support/Text.h"
#include "diecast/Transfer/Transfer.h"

#include <csignal>
#include <fstream>

using namespace diecast;
using namespace diecast::transfer;

namespace {

constexpr int64_t flippedVersion = 2, fatalVersion = 4;

/// Strikes at the second group, when the first has been sent.
class Unreliable final : public Transport {
public:
  explicit Unreliable(std::unique_ptr<Transport> real)
      : Transport(real->party), real(std::move(real)) {}

  bool awaitTransfer(double) override { return false; }
  bool hasWayBack() const override { return real->hasWayBack(); }
  void end(const std::string &fault) override { real->end(fault); }

  void begin(int64_t number) override {
    version = number;
    numGroups = 0;
    real->begin(number);
  }

  void runRound(Audience audience, Bytes &message, const Take &take) override {
    if (audience == Audience::Receivers && ++numGroups == 2) {
      if (version == flippedVersion)
        message[1] ^= std::byte(1);
      if (version == fatalVersion)
        (void)std::raise(SIGKILL);
    }
    real->runRound(audience, message, take);
  }

private:
  std::unique_ptr<Transport> real;
  int64_t version = 0;
  int numGroups = 0;
};

std::unique_ptr<Transport> open(const std::string &name, const Party &party,
                                const std::string &folder) {
  if (name == "mpi")
    return openMpi(party);
  return name == "files"
             ? openFiles(party, folder)
             : openNccl(party, folder, party.rank, /*simulate=*/true);
}

void send(const Manifest &manifest, std::unique_ptr<Transport> transport,
          std::ostream &log) {
  int64_t rank = transport->party.rank;
  if (rank == 1)
    transport = std::make_unique<Unreliable>(std::move(transport));
  Sender sender(manifest, std::move(transport), 1);
  for (int64_t version = 1; version <= fatalVersion; ++version) {
    auto value = float(10 * version + rank);
    Shard shards[] = {{{"a", {}, {1}, &value}}, {{"b", {}, {1}, &value}}};
    try {
      sender.send(version, shards);
      log << "sent " << version << '\n' << std::flush;
    } catch (const Error &error) {
      log << error.what() << '\n' << std::flush;
    }
    // A receiver of files would skip a version that it is late for.
    waitUntil(
        60, [&] { return std::filesystem::exists(concat("seen-", version)); });
  }
}

void receive(const Manifest &manifest, std::unique_ptr<Transport> transport,
             std::ostream &log) {
  double timeout = transport->party.timeout;
  Receiver receiver(manifest, std::move(transport), 1);
  for (int64_t version = 1; version <= fatalVersion; ++version) {
    std::string fault;
    try {
      receiver.receive(timeout);
    } catch (const Error &error) {
      fault = concat(" ", error.what());
    }
    float a[2], b[2];
    Shard shards[] = {{{"a", {}, {2}, a}}, {{"b", {}, {2}, b}}};
    int64_t held = receiver.fill(shards);
    log << concat(held, ": ", a[0], " ", a[1], " ", b[0], " ", b[1], fault,
                  "\n")
        << std::flush;
    std::ofstream(concat("seen-", version)).put('\n');
  }
}

} // namespace

int main(int count, char **words) try {
  std::filesystem::current_path(words[2]);
  int64_t rank =
      std::stoi(count > 3 ? words[3] : std::getenv("OMPI_COMM_WORLD_RANK"));
  Manifest manifest(
      Manifest::Role::Wire,
      {{.name = "a", .encoding = {{2}, {}, {}}, .group = "first"},
       {.name = "b", .encoding = {{2}, {}, {}}, .group = "second"}});
  Party party{.senders = 2, .receivers = 1, .rank = rank, .timeout = 5};
  std::ofstream log(concat("rank-", rank));
  (party.isSender() ? send : receive)(manifest, open(words[1], party, "."),
                                      log);
  return 0;
} catch (const std::exception &error) {
  (void)std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
