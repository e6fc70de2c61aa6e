// Transfers through a folder that all processes can reach.
//
//   newest-version           names the last folder that was completed
//   version-7-ID/sender-0    a sender's messages to receivers, with their sizes
//   version-8-ID/notes/      messages among senders; only until it is complete
//   version-8-ID/fault       why the senders gave it up

#include "diecast/Support/Files.h"
#include "diecast/Support/Folders.h"
#include "diecast/Support/Text.h"
#include "diecast/Transfer/Rendezvous.h"

#include <algorithm>
#include <iomanip>
#include <list>
#include <map>

namespace fs = std::filesystem;

namespace diecast::transfer {

constexpr const char *newestName = "newest-version";
/// With so many, a folder of the user's is not taken for ours, and removed.
constexpr size_t idDigits = 19;

/// Empty unless `name` is that of a version's folder.
static std::string getVersion(const std::string &name) {
  constexpr std::string_view prefix = "version-";
  size_t dash = name.rfind('-');
  bool fits =
      name.starts_with(prefix) && std::ranges::count(name, '-') == 2 &&
      name.find_first_not_of("0123456789-", prefix.size()) == name.npos &&
      name.size() - dash > idDigits;
  return fits ? name.substr(prefix.size(), dash - prefix.size()) : "";
}

static bool isThere(const fs::path &path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

/// What cannot be removed now is tried again with the next version.
static void discard(const fs::path &path) {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

namespace {

class FileTransport final : public Transport {
public:
  FileTransport(const Party &party, const fs::path &folder)
      : Transport(party), folder(fs::absolute(folder)) {
    if (party.isSender())
      makeFolder(folder);
  }

  bool startsAfresh() const override { return true; }

  bool awaitTransfer(double seconds) override {
    return waitUntil(seconds, [&] {
      std::string newest = readNewest();
      return !newest.empty() && newest != current;
    });
  }

  std::string explainSilence() const override;

  void begin(int64_t version) override {
    round = 0;
    if (party.isSender())
      beginWriting(version);
    else
      beginReading();
  }

  void runRound(Audience audience, Bytes &message, const Take &take) override {
    if (party.isSender() && audience != Audience::Senders) {
      uint64_t size = message.size();
      output->append(toText(std::as_bytes(std::span(&size, 1))));
      output->append(toText(message));
    }
    if (party.hears(party.rank, audience)) {
      if (party.isSender())
        exchangeNotes(message, take);
      else
        readRound(take);
    }
  }

  void end(const std::string &fault) override;

private:
  struct Input {
    explicit Input(const fs::path &path) : file(path) {}
    InputFile file;
    int64_t offset = 0;
  };

  std::string readNewest() const {
    return readIfThere(folder / newestName).value_or("");
  }
  fs::path getStream(int64_t sender) const {
    return folder / current / concat("sender-", sender);
  }
  void await(std::string_view awaited,
             const std::function<bool()> &isDone) const;
  void beginWriting(int64_t version);
  void beginReading();
  void exchangeNotes(const Bytes &message, const Take &take);
  void readRound(const Take &take);

  fs::path folder;
  /// The folder of the version in hand, or else of the last one.
  std::string current;
  int64_t round = 0;
  std::optional<OutputFile> output;
  /// Open files stay readable when the senders remove them.
  std::list<Input> inputs;
  Bytes incoming;
};

} // namespace

/// A sender that cannot write spares the others their time-out.
void FileTransport::await(std::string_view awaited,
                          const std::function<bool()> &isDone) const {
  std::optional<std::string> fault;
  bool hasEnded = false;
  waitUntil(party.timeout, [&] {
    fault = readIfThere(folder / current / "fault");
    hasEnded = isDone();
    return hasEnded || fault;
  });
  if (!hasEnded)
    throw fault ? Error(*fault) : party.timeOut(awaited);
}

void FileTransport::beginWriting(int64_t version) {
  output.reset();
  Rendezvous rendezvous =
      joinRendezvous(folder, party, party.senders, std::to_string(version));
  current = concat("version-", rendezvous.addresses[0], "-", std::setfill('0'),
                   std::setw(idDigits), rendezvous.id);
  if (party.rank == 0) {
    std::string newest = readNewest();
    for (const std::string &name : listNames(folder))
      if (!getVersion(name).empty() && name != newest && name != current)
        discard(folder / name);
  }
  makeFolder(folder / current / "notes");
  output.emplace(getStream(party.rank));
}

void FileTransport::exchangeNotes(const Bytes &message, const Take &take) {
  auto getNote = [&, number = round++](int64_t sender) {
    return folder / current / "notes" / concat(number, "-", sender);
  };
  writeFile(getNote(party.rank), toText(message));
  for (int64_t sender = 0; sender < party.senders; ++sender) {
    await(party.getName(sender), [&] { return isThere(getNote(sender)); });
    take(sender, toBytes(readFile(getNote(sender))));
  }
}

void FileTransport::end(const std::string &fault) {
  if (!fault.empty()) {
    bool hasBegun = output.has_value();
    output.reset();
    if (hasBegun)
      writeFile(folder / current / "fault", fault);
    return;
  }
  output->commit();
  if (party.rank == 0) {
    for (int64_t sender = 1; sender < party.senders; ++sender)
      await(party.getName(sender), [&] { return isThere(getStream(sender)); });
    writeFile(folder / newestName, current);
    discard(folder / current / "notes");
  } else {
    await("sender 0, or a process that it waits for",
          [&] { return readNewest() == current; });
  }
  output.reset();
}

void FileTransport::beginReading() {
  inputs.clear();
  current = readNewest();
  if (getVersion(current).empty())
    throw Error(concat("expected the name of a version's folder in '",
                       (folder / newestName).string(), "', found other text"));
  int64_t found =
      std::ranges::count_if(listNames(folder / current), [](auto &name) {
        return name.starts_with("sender-");
      });
  if (found != party.senders)
    throw Error(concat("expected the files of ", party.senders, " senders in '",
                       (folder / current).string(), "', found ", found));
  for (int64_t sender = 0; sender < party.senders; ++sender)
    inputs.emplace_back(getStream(sender));
}

void FileTransport::readRound(const Take &take) {
  int64_t sender = 0;
  for (auto &[file, offset] : inputs) {
    uint64_t size = 0, left = file.getSize() - offset;
    if (left >= sizeof size)
      file.read(offset, sizeof size, &size);
    if (left < sizeof size || size > left - sizeof size)
      throw Error(concat("'", file.getPath().string(),
                         "' is cut off or damaged at byte ", offset));
    incoming.resize(size);
    file.read(offset + sizeof size, size, incoming.data());
    offset += sizeof size + size;
    take(sender++, incoming);
  }
}

std::string FileTransport::explainSilence() const {
  for (const std::string &name : listNames(folder)) {
    std::string version = getVersion(name);
    if (version.empty() || name == current || !isThere(folder / name / "notes"))
      continue;
    if (auto fault = readIfThere(folder / name / "fault"))
      return concat("the senders gave up version ", version, ": ", *fault);
    // The sender that has completed the fewest files holds up the others.
    std::map<std::string, int64_t> files;
    for (const fs::path &place : {folder / name, folder / name / "notes"})
      for (const std::string &file : listNames(place))
        ++files[file.substr(file.find('-') + 1)];
    int64_t slowest = 0;
    for (int64_t sender = 1; sender < party.senders; ++sender)
      if (files[concat(sender)] < files[concat(slowest)])
        slowest = sender;
    return concat("version ", version, " is incomplete, since sender ", slowest,
                  " is slow or has died");
  }
  return concat("no sender has begun a new version in '", folder.string(), "'");
}

std::unique_ptr<Transport> openFiles(const Party &party,
                                     const fs::path &folder) {
  return std::make_unique<FileTransport>(party, folder);
}

} // namespace diecast::transfer
