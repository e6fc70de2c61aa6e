// Lets processes that share a folder find each other.
//
// Rank 0 writes a random number as its call. Each other rank answers the call
// that it sees, with a random number of its own. Rank 0 lists the answers to
// its call in a roster, and a rank believes a roster that holds its answer.

#include "diecast/Transfer/Rendezvous.h"

#include "diecast/Support/Files.h"
#include "diecast/Support/Folders.h"
#include "diecast/Support/Text.h"

#include <random>

namespace fs = std::filesystem;

namespace diecast::transfer {

std::optional<std::string> readIfThere(const fs::path &path) {
  if (std::error_code ignored; !fs::exists(path, ignored))
    return std::nullopt;
  return readFile(path);
}

namespace {

struct Answer {
  int64_t call = 0;
  int64_t token = 0;
  int64_t size = 0;
  int64_t senders = 0;
  std::string address;

  void write(MessageWriter &writer) const {
    writer.add(call).add(token).add(size).add(senders).add(address);
  }
  static Answer read(MessageReader &reader) {
    return {reader.readNumber(), reader.readNumber(), reader.readNumber(),
            reader.readNumber(), reader.readText()};
  }
};

using Answers = std::vector<Answer>;

} // namespace

/// Empty for a file that is absent, or that a crash has damaged.
static Answers readAnswers(const fs::path &path) {
  std::string text = readIfThere(path).value_or("");
  Answers answers;
  if (!isIntact(toBytes(text)))
    return answers;
  MessageReader reader(toBytes(text), concat("'", path.string(), "'"));
  for (int64_t left = reader.readNumber(); left > 0; --left)
    answers.push_back(Answer::read(reader));
  return answers;
}

static void writeAnswers(const fs::path &path, const Answers &answers) {
  MessageWriter writer;
  writer.add(std::ssize(answers));
  for (const Answer &answer : answers)
    answer.write(writer);
  writeFile(path, toText(writer.finish()));
}

static Answers lead(const fs::path &room, const Party &party, Answer own) {
  own.call = own.token;
  Answers roster{own};
  writeAnswers(room / "call", roster);
  for (int64_t rank = 1; rank < own.size; ++rank) {
    Answers found;
    if (!waitUntil(party.timeout, [&] {
          found = readAnswers(room / concat("answer-", rank));
          return !found.empty() && found[0].call == own.call;
        }))
      throw party.timeOut(party.getName(rank));
    roster.push_back(found[0]);
  }
  writeAnswers(room / "roster", roster);
  return roster;
}

static Answers follow(const fs::path &room, const Party &party, Answer own) {
  Answers roster;
  if (!waitUntil(party.timeout, [&] {
        roster = readAnswers(room / "roster");
        if (party.rank < std::ssize(roster) &&
            roster[party.rank].token == own.token)
          return true;
        Answers call = readAnswers(room / "call");
        if (!call.empty() && call[0].call != own.call) {
          own.call = call[0].call;
          writeAnswers(room / concat("answer-", party.rank), {own});
        }
        return false;
      }))
    throw party.timeOut("sender 0, or a process that it waits for");
  return roster;
}

Rendezvous joinRendezvous(const fs::path &folder, const Party &party,
                          int64_t size, std::string_view address) {
  fs::path room = folder / ".diecast-meeting";
  makeFolder(room);
  std::random_device random;
  Answer own{0, std::uniform_int_distribution<int64_t>(1)(random), size,
             party.senders, std::string(address)};
  Answers roster = (party.rank == 0 ? lead : follow)(room, party, own);
  Rendezvous rendezvous{uint64_t(roster[0].call), {}};
  for (const Answer &answer : roster) {
    if (answer.size != size || answer.senders != party.senders)
      throw Error(concat(party.getName(party.rank), " and ",
                         party.getName(std::ssize(rendezvous.addresses)),
                         " expect different numbers of senders or receivers"));
    rendezvous.addresses.push_back(answer.address);
  }
  return rendezvous;
}

} // namespace diecast::transfer
